"""Feature selection by mutual information. Tables are arrays of shape (column_count, patient_count)."""
