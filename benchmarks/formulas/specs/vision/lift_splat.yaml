doc: Spreads each pixel's features along its ray by a softmax over depths, and adds them into a bird's-eye grid.
inputs:
  depth: float[B, P, D]
  feature: float[B, P, C]
  cell: int[B, P, D]
params:
  cells: int
outputs:
  grid: float[B, cells, C]
forward: |
  z[b, p] = logsumexp(depth[b, p, d] for d in D)
  grid[b, m, c] = 0
  for b in B:
      for p in P:
          for d in D:
              for c in C:
                  grid[b, cell[b, p, d], c] += exp(depth[b, p, d] - z[b, p]) * feature[b, p, c]
backward: [depth, feature]
draw:
  cell: integers(0, cells)
tests:
  tiny: {B: 2, P: 5, D: 3, C: 4, cells: 6}
workloads:
  model: {B: 8, P: 4224, D: 59, C: 80, cells: 16384, dtype: float32}
