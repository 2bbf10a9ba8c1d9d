doc: A convolution and an instance norm.
inputs:
  x: float[N, C, H, W]
  k: float[O, C, 3, 3]
outputs:
  y: float[N, O, H, W]
forward: |
  z[n, o, h: H, w: W] = sum(
      pad(x, 0)[n, c, h + i - 1, w + j - 1] * k[o, c, i, j] for c in C for i in 3 for j in 3
  )
  m[n, o] = mean(z[n, o, h, w] for h in H for w in W)
  v[n, o] = mean((z[n, o, h, w] - m[n, o]) ** 2 for h in H for w in W)
  y[n, o, h, w] = (z[n, o, h, w] - m[n, o]) * rsqrt(v[n, o] + 1e-5)
backward: [x, k]
tests:
  tiny: {N: 2, C: 2, H: 4, W: 3, O: 3}
workloads:
  model: {N: 16, C: 128, H: 64, W: 64, O: 128, dtype: bfloat16}
