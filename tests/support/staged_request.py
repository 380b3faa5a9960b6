"""An HTTP request whose arrival, upload and response are separate steps."""

import json
import socket
from functools import cached_property
from http.client import HTTPResponse


class StagedRequest:
    """The constructor returns once the server has numbered the request and awaits its body."""

    def __init__(self, server, method, path, **body):
        request = server.http.build_request(method, path, **body)
        self._body = request.read()
        self._socket = socket.create_connection((request.url.host, request.url.port), timeout=60)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        headers = {**request.headers, "Expect": "100-continue"}
        lines = [f"{method} {path} HTTP/1.1", *map(": ".join, headers.items()), "", ""]
        self._socket.sendall("\r\n".join(lines).encode())
        interim = b""
        while not interim.endswith(b"\r\n\r\n"):
            interim += self._socket.recv(1)
        assert interim.startswith(b"HTTP/1.1 100"), interim
        self.is_uploaded = False

    def send_body(self):
        """Send the body, and return this request."""
        self._socket.sendall(self._body)
        self.is_uploaded = True
        return self

    @cached_property
    def response(self):
        """The status and the JSON body."""
        with self._socket, HTTPResponse(self._socket) as response:
            response.begin()
            return response.status, json.loads(response.read())

    def close(self):
        self._socket.close()
