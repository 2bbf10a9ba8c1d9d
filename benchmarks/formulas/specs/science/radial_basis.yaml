doc: Gaussians of each distance, under a cosine cutoff.
inputs:
  r: float[E]
  centre: float[K]
outputs:
  y: float[E, K]
forward: |
  y[e, k] = exp(-10 * (r[e] - centre[k]) ** 2) * (cos(pi * r[e] / 5) + 1) / 2
backward: [r]
draw:
  r: uniform(0, 5)
  centre: uniform(0, 5)
tests:
  tiny: {E: 5, K: 3}
workloads:
  model: {E: 1000000, K: 50, dtype: float32}
