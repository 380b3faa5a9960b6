"""The HTTP and websocket API: routes, middleware, dependencies and error responses."""
