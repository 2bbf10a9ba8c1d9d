"""Step 1: an op under a variant becomes stages, the values that may have to be stored."""
