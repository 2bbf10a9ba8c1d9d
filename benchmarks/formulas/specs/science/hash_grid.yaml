doc: Instant NGP's encoding, a trilinear mix of hashed table rows at each of several resolutions.
inputs:
  place: float[N, 3]
  table: float[L, V, F]
outputs:
  y: float[N, L, F]
forward: |
  scaled[n, l: L, a] = place[n, a] * (16 << l)
  cell[n, l, a] = int(floor(scaled[n, l, a]))
  part[n, l, a] = scaled[n, l, a] - cell[n, l, a]
  share[n, l, a, k: 2] = part[n, l, a] if k == 1 else 1 - part[n, l, a]
  row[n, l, i: 2, j: 2, k: 2] = (
      (cell[n, l, 0] + i) ^ (cell[n, l, 1] + j) * 2654435761 ^ (cell[n, l, 2] + k) * 805459861
  ) % V
  y[n, l, f] = sum(
      share[n, l, 0, i] * share[n, l, 1, j] * share[n, l, 2, k] * pad(table, 0)[l, row[n, l, i, j, k], f]
      for i in 2 for j in 2 for k in 2
  )
backward: [table]
draw:
  place: uniform(0, 1)
tests:
  tiny: {N: 5, L: 3, V: 16, F: 2}
workloads:
  model: {N: 262144, L: 8, V: 524288, F: 4, dtype: float32}
