"""File format detection, and reading a file into a table of text."""
