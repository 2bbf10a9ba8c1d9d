doc: The weighted sum of each bag's rows of a table. An id outside the table, such as -1, adds nothing.
inputs:
  table: float[V, D]
  ids: int[*B, L]
  weight: float[*B, L] = 1
outputs:
  y: float[*B, D]
forward: |
  y[*b, d] = sum(weight[*b, l] * pad(table, 0)[ids[*b, l], d] for l in L)
backward: [table, weight]
draw:
  ids: integers(-1, V)
workloads:
  recommender: {V: 200000, D: 128, B: [16384], L: 32}
