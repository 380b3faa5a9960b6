"""Subprocesses and their memory: launching, isolated tasks and the memory budget."""
