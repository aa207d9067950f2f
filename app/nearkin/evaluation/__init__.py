"""Cross-validation, subgroup analysis and studies with simulated clinicians."""
