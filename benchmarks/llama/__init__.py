"""A training step of a whole Llama, with generated ops and without."""
