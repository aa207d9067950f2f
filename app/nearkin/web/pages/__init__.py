"""Routers of the HTML pages."""
