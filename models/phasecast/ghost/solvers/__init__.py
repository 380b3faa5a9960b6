"""Classical reconstruction algorithms, and the selection of a method."""
