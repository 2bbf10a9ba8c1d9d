doc: Batch norm in training, then SiLU, with the channels last.
inputs:
  x: float[N, H, W, C]
  gain: float[C]
  bias: float[C]
outputs:
  y: float[N, H, W, C]
forward: |
  m[c] = mean(x[n, h, w, c] for n in N for h in H for w in W)
  v[c] = mean((x[n, h, w, c] - m[c]) ** 2 for n in N for h in H for w in W)
  y[n, h, w, c] = silu((x[n, h, w, c] - m[c]) * rsqrt(v[c] + 1e-5) * gain[c] + bias[c])
backward: [x, gain, bias]
tests:
  tiny: {N: 2, H: 3, W: 2, C: 4}
workloads:
  model: {N: 128, H: 56, W: 56, C: 128, dtype: bfloat16}
