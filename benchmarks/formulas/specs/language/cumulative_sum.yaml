doc: The running sum of each row.
inputs:
  x: float[B, T]
outputs:
  y: float[B, T]
forward: |
  y[b, t] = sum(x[b, s] for s in range(0, t + 1))
backward: [x]
tests:
  tiny: {B: 2, T: 6}
workloads:
  model: {B: 512, T: 8192, dtype: float32}
