doc: The colour of each ray.
inputs:
  density: float[R, S]
  colour: float[R, S, 3]
outputs:
  y: float[R, 3]
forward: |
  before[r, s: S] = sum(density[r, k] for k in range(0, s))
  y[r, c] = sum(exp(-before[r, s]) * (1 - exp(-density[r, s])) * colour[r, s, c] for s in S)
backward: [density, colour]
draw:
  density: uniform(0, 0.1)
tests:
  tiny: {R: 2, S: 5}
workloads:
  model: {R: 16384, S: 192, dtype: float32}
