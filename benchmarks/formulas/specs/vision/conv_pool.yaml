doc: A convolution, SiLU and average pooling.
inputs:
  x: float[N, C, H, W]
  k: float[O, C, 3, 3]
outputs:
  y: float[N, O, H // 2, W // 2]
forward: |
  z[n, o, h: H, w: W] = sum(
      pad(x, 0)[n, c, h + i - 1, w + j - 1] * k[o, c, i, j] for c in C for i in 3 for j in 3
  )
  y[n, o, h, w] = mean(silu(z[n, o, 2 * h + i, 2 * w + j]) for i in 2 for j in 2)
backward: [x, k]
tests:
  tiny: {N: 2, C: 2, H: 4, W: 6, O: 3}
workloads:
  model: {N: 64, C: 64, H: 56, W: 56, O: 128, dtype: bfloat16}
