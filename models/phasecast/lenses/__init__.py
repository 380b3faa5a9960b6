"""Joint design of a diffractive optical element (DOE) and the network that decodes its captures."""
