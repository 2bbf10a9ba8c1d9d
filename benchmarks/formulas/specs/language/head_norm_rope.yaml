doc: An RMS norm of each head, then a rotation of its halves.
inputs:
  x: float[B, T, H, 2 * D]
  gain: float[2 * D]
  angle: float[T, D]
outputs:
  y: float[B, T, H, 2 * D]
forward: |
  r[b, t, h] = rsqrt(mean(x[b, t, h, d] ** 2 for d in 2 * D) + 1e-6)
  n[b, t, h, d] = x[b, t, h, d] * r[b, t, h] * gain[d]
  turned[b, t, h, d: 2 * D] = -n[b, t, h, d + D] if d < D else n[b, t, h, d - D]
  y[b, t, h, d] = n[b, t, h, d] * cos(angle[t, d % D]) + turned[b, t, h, d] * sin(angle[t, d % D])
backward: [x, gain]
tests:
  tiny: {B: 2, T: 3, H: 2, D: 3}
workloads:
  model: {B: 4, T: 2048, H: 32, D: 64, dtype: bfloat16}
