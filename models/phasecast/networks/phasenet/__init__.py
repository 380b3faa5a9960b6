"""PhaseNet, the network of the methods `fast` and `fine`, and its stages."""
