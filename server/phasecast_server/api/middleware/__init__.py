"""ASGI middleware: authentication, request limits, upload spooling, shutdown and logging."""
