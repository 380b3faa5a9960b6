"""The renderer, its pipeline from pixels to levels, and alignment patterns."""
