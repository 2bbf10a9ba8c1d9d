doc: The dot product of each edge's ends.
inputs:
  x: float[N, D]
  source: int[E]
  target: int[E]
outputs:
  y: float[E]
forward: |
  y[e] = sum(pad(x, 0)[source[e], d] * pad(x, 0)[target[e], d] for d in D)
backward: [x]
draw:
  source: integers(0, N)
  target: integers(0, N)
tests:
  tiny: {N: 4, D: 3, E: 7}
workloads:
  model: {N: 235868, D: 128, E: 1000000, dtype: float32}
