doc: Each token's weighted sum of its experts' rows.
inputs:
  rows: float[R, D]
  place: int[T, K]
  gate: float[T, K]
outputs:
  y: float[T, D]
forward: |
  y[t, d] = sum(gate[t, k] * pad(rows, 0)[place[t, k], d] for k in K)
backward: [rows, gate]
draw:
  place: integers(0, R)
tests:
  tiny: {R: 5, D: 4, T: 3, K: 2}
workloads:
  model: {R: 32768, D: 2048, T: 8192, K: 4, dtype: bfloat16}
