"""Tree ensembles that are stored as plain arrays."""
