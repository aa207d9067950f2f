"""Backups, health checks and the demo."""
