"""Scene types, and their conversion to a hologram's target."""
