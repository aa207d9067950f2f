"""Pure ASGI middleware and request guards, one module for each concern. `web.application` gives their order."""
