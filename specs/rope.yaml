doc: Rotary position embedding. Element d of each head turns with element d + D, by the angle of its position.
inputs:
  x: float[N, T, H, 2 * D]
  cos: float[T, D]
  sin: float[T, D]
outputs:
  y: float[N, T, H, 2 * D]
static: [D]
forward: |
  y[n, t, h, d] = x[n, t, h, d] * cos[t, d % D] + (-x[n, t, h, d + D] if d < D else x[n, t, h, d - D]) * sin[t, d % D]
backward: [x, cos, sin]
frozen: [cos, sin]
workloads:
  llm: {N: 4, T: 4096, H: 32, D: 64}
