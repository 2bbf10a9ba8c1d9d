doc: StyleGAN2's convolution, with weights that each image's style scales and that are then normalised.
inputs:
  x: float[N, C, H, W]
  k: float[O, C, 3, 3]
  style: float[N, C]
outputs:
  y: float[N, O, H, W]
forward: |
  scaled[n, o, c, i, j] = k[o, c, i, j] * style[n, c]
  norm[n, o] = rsqrt(sum(scaled[n, o, c, i, j] ** 2 for c in C for i in 3 for j in 3) + 1e-8)
  y[n, o, h, w] = norm[n, o] * sum(
      pad(x, 0)[n, c, h + i - 1, w + j - 1] * scaled[n, o, c, i, j] for c in C for i in 3 for j in 3
  )
backward: [x, k, style]
draw:
  style: normal(1, 0.3)
tests:
  tiny: {N: 2, C: 2, H: 4, W: 3, O: 3}
workloads:
  model: {N: 8, C: 512, H: 64, W: 64, O: 512, dtype: bfloat16}
