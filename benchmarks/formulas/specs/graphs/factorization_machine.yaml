doc: The sum over all pairs of a sample's fields, from their embeddings.
inputs:
  table: float[V, D]
  field: int[B, K]
outputs:
  y: float[B]
forward: |
  e[b, k, d: D] = pad(table, 0)[field[b, k], d]
  y[b] = 0.5 * sum(sum(e[b, k, d] for k in K) ** 2 - sum(e[b, k, d] ** 2 for k in K) for d in D)
backward: [table]
draw:
  field: integers(0, V)
tests:
  tiny: {V: 7, D: 3, B: 2, K: 4}
workloads:
  model: {V: 1086810, D: 16, B: 16384, K: 39, dtype: float32}
