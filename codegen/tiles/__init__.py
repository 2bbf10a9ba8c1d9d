"""Kernels as loops over tiles, and the host plan that launches them."""
