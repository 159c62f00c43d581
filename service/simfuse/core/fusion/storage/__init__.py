"""The precomputed values of a fusion: their cost, and how they are written and read."""
