"""Errors, settings, logging, array types and parallelism, which every other package may import."""
