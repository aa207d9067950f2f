"""Conversion of users' files and data frames to a typed `Dataset`."""
