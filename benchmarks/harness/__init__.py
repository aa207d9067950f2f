"""Shared benchmark code: timing, the report, servers, the browser and synthetic data."""
