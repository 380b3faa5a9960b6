"""Generation and validation of sliding masks and pattern sets."""
