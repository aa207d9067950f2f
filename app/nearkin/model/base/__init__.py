"""Interfaces and data types that all prediction methods share."""
