"""Which kernels an op becomes, what each may assume, and how it is tiled."""
