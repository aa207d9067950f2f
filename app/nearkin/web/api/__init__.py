"""Routers of the REST API, which the pages also call to make changes."""
