"""The code that a worker runs: one module with a `run` function for each job kind."""
