"""Scans: upload, storage, slices for display, and region means as features."""
