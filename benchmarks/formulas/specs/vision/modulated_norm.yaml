doc: A layer norm with a scale and a shift for each sample.
inputs:
  x: float[B, T, D]
  scale: float[B, D]
  shift: float[B, D]
outputs:
  y: float[B, T, D]
forward: |
  m[b, t] = mean(x[b, t, d] for d in D)
  v[b, t] = mean((x[b, t, d] - m[b, t]) ** 2 for d in D)
  y[b, t, d] = (x[b, t, d] - m[b, t]) * rsqrt(v[b, t] + 1e-5) * (1 + scale[b, d]) + shift[b, d]
backward: [x, scale, shift]
tests:
  tiny: {B: 2, T: 3, D: 4}
workloads:
  model: {B: 32, T: 1024, D: 1152, dtype: bfloat16}
