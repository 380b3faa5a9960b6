"""Hologram algorithms, one module each. `registry.METHODS` lists them."""
