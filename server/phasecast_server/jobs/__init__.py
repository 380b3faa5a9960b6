"""Durable jobs: submission, dispatch to workers, supervision and recovery after a crash."""
