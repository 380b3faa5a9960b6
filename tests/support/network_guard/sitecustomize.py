"""Loaded by servers and workers under test: non-loopback network access fails and is logged."""

import sys


def _reject_non_loopback_access(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo"):
        address = arguments[0] if event == "socket.getaddrinfo" else arguments[1]
        host = address[0] if isinstance(address, tuple) else address
        if host not in ("127.0.0.1", "::1", "localhost", None):
            print(f"Traceback: network access to {host}", file=sys.stderr, flush=True)
            raise OSError(f"{host} is not on loopback")


sys.addaudithook(_reject_non_loopback_access)
