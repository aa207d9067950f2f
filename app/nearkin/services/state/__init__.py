"""Replay of a cohort's log, and caches of the resulting state."""
