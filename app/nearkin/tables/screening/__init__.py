"""Detection of outcome leakage and of suspect values."""
