"""Encoding of timelines as feature columns."""
