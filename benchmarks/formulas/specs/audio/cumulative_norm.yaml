doc: Conv-TasNet's causal norm, over all channels and the frames so far.
inputs:
  x: float[B, C, T]
  gain: float[C]
  bias: float[C]
outputs:
  y: float[B, C, T]
forward: |
  first[b, t] = mean(x[b, c, t] for c in C)
  second[b, t] = mean(x[b, c, t] ** 2 for c in C)
  m[b, t: T] = sum(first[b, s] for s in range(0, t + 1)) / (t + 1)
  v[b, t: T] = sum(second[b, s] for s in range(0, t + 1)) / (t + 1) - m[b, t] ** 2
  y[b, c, t] = (x[b, c, t] - m[b, t]) * rsqrt(v[b, t] + 1e-8) * gain[c] + bias[c]
backward: [x, gain, bias]
tests:
  tiny: {B: 2, C: 6, T: 5}
workloads:
  model: {B: 8, C: 512, T: 3999, dtype: float32}
