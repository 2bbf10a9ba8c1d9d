doc: YOLOv4's downsampling block, in training.
inputs:
  x: float[N, C, H, W]
  k: float[O, C, 3, 3]
  gain: float[O]
  bias: float[O]
sizes:
  P: (H + 1) // 2
  Q: (W + 1) // 2
outputs:
  y: float[N, O, P, Q]
forward: |
  z[n, o, p: P, q: Q] = sum(
      pad(x, 0)[n, c, 2 * p + i - 1, 2 * q + j - 1] * k[o, c, i, j] for c in C for i in 3 for j in 3
  )
  m[o] = mean(z[n, o, p, q] for n in N for p in P for q in Q)
  v[o] = mean((z[n, o, p, q] - m[o]) ** 2 for n in N for p in P for q in Q)
  u[n, o, p, q] = (z[n, o, p, q] - m[o]) * rsqrt(v[o] + 1e-5) * gain[o] + bias[o]
  y[n, o, p, q] = u[n, o, p, q] * tanh(softplus(u[n, o, p, q]))
backward: [x, k, gain, bias]
tests:
  tiny: {N: 2, C: 2, H: 5, W: 4, O: 3}
workloads:
  model: {N: 16, C: 128, H: 152, W: 152, O: 256, dtype: bfloat16}
