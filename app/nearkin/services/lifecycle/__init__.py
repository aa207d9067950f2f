"""Building a cohort's model, and erasing a patient."""
