doc: Adds each edge's weighted source to its target.
inputs:
  x: float[N, D]
  source: int[E]
  target: int[E]
  w: float[E]
outputs:
  y: float[N, D]
forward: |
  y[n, d] = 0
  for e in E:
      for d in D:
          y[target[e], d] += w[e] * pad(x, 0)[source[e], d]
backward: [x, w]
draw:
  source: integers(0, N)
  target: integers(0, N)
tests:
  tiny: {N: 4, D: 3, E: 7}
workloads:
  model: {N: 169343, D: 128, E: 1166243, dtype: float32}
