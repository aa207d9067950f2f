"""Type inference, column profiles, row filters and feature encoding."""
