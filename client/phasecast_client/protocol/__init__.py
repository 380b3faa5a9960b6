"""The binary frame protocol that client and server share, and its shared-memory transport."""
