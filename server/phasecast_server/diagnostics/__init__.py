"""Reports on a server's state: the doctor's checks and the Prometheus state collector."""
