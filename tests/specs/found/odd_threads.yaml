doc: A default tile of 3 x 4 threads summed across them, which only a power of two can.
inputs:
  x: float[B, P]
  ids: int[B, P]
static: [B, P]
outputs:
  y: float[]
forward: |
  owner[b, p: P] = max((g for g in P if ids[b, g] == p), default=-1)
  y = sum(pad(x, 0)[b, owner[b, p]] for b in B for p in P)
draw:
  ids: integers(0, 4)
tests:
  three_rows: {B: 3, P: 4}
