"""The HTTP layer. Handlers only parse a request, call a service and render the result."""
