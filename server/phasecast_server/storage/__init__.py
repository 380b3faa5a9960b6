"""Persistent storage: the database, its schema, the file store and backups."""
