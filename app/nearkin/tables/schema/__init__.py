"""The schema, the import plan, size limits and parsers of single values."""
