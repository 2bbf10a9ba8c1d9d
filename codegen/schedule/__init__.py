"""Which kernels an op becomes, what each may assume, and how it is tiled.

The files here hold what all steps share: cards, targets, variants, memory, clusters and tilings. The folders come in
the order `analysis`, `inlining`, `fusion`, `shaping`, `tilings`, `search`, and each imports only from those before it.
"""
