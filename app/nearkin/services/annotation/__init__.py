"""Questions for clinicians, and their answers."""
