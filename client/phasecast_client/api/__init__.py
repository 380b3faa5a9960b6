"""The client of the server's HTTP and websocket API."""
