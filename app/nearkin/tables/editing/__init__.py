"""Additions and corrections to the rows of a table."""
