"""Ghost-imaging routes: masks, reconstruction, simulation and the sample stream."""
