"""Implementations of the `Method` protocol."""
