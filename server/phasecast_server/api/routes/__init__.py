"""The routes. Each parses a request, calls a service and formats the response."""
