doc: RotatE's distance from each turned head to its candidate tails.
inputs:
  head: float[B, 2, D]
  angle: float[B, D]
  table: float[V, 2, D]
  tail: int[B, K]
outputs:
  y: float[B, K]
forward: |
  re[b, d] = head[b, 0, d] * cos(angle[b, d]) - head[b, 1, d] * sin(angle[b, d])
  im[b, d] = head[b, 0, d] * sin(angle[b, d]) + head[b, 1, d] * cos(angle[b, d])
  y[b, k] = sum(
      sqrt((re[b, d] - pad(table, 0)[tail[b, k], 0, d]) ** 2 + (im[b, d] - pad(table, 0)[tail[b, k], 1, d]) ** 2 + 1e-4)
      for d in D
  )
backward: [head, angle, table]
draw:
  tail: integers(0, V)
tests:
  tiny: {B: 2, D: 3, V: 5, K: 4}
workloads:
  model: {B: 512, D: 500, V: 14541, K: 64, dtype: float32}
