"""A kernel compiler: one short spec becomes Triton and CUDA, forward and backward."""
