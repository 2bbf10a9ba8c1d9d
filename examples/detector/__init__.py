"""A box detector whose whole training step runs on generated kernels."""
