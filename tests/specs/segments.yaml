doc: An embedding, a scatter and a count by indices from data, and sums over ranges from data.
inputs:
  table: float[V, D]
  ids: int[N]
  bags: int[B, 2]
outputs:
  pooled: float[B, D]
  means: float[V, D]
  counts: int32[V]
forward: |
  rows[n, d] = pad(table, 0)[ids[n], d] * table[0, d]
  pooled[b, d: D] = sum(pad(rows, 0)[n, d] for n in range(bags[b, 0], bags[b, 1]))
  totals[v: V, d: D] = 0.0
  for n in N:
      for d in D: totals[ids[n] // 2, d] += rows[n, d]
  counts[v] = 0
  for n in N: counts[ids[n] // 2] += 1
  means[v, d] = totals[v, d] / max(counts[v], 1)
backward: [table]
draw:
  ids: integers(-1, V + 1)
  bags: integers(0, N + 2)
