doc: The likeliest token after a penalty for repeats.
inputs:
  x: float[B, V]
  seen: bool[B, V]
outputs:
  y: int[B]
forward: |
  z[b, v] = (x[b, v] / 1.2 if x[b, v] > 0 else x[b, v] * 1.2) if seen[b, v] else x[b, v]
  y[b] = argmax(z[b, v] for v in V)
tests:
  tiny: {B: 3, V: 7}
workloads:
  model: {B: 64, V: 128256, dtype: float32}
