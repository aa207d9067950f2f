"""Accounts, authentication and authorization."""
