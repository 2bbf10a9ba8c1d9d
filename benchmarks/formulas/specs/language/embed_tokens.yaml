doc: Token and position embeddings.
inputs:
  token: int[B, T]
  table: float[V, D]
  position: float[T, D]
outputs:
  y: float[B, T, D]
forward: |
  y[b, t, d] = pad(table, 0)[token[b, t], d] + position[t, d]
backward: [table, position]
draw:
  token: integers(0, V)
tests:
  tiny: {B: 2, T: 3, V: 5, D: 4}
workloads:
  model: {B: 16, T: 1024, V: 50257, D: 768, dtype: bfloat16}
