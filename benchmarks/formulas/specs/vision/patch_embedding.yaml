doc: A linear map of each patch of an image.
inputs:
  x: float[N, C, H, W]
  k: float[D, C, P, P]
outputs:
  y: float[N, H // P, W // P, D]
forward: |
  y[n, h, w, d] = sum(x[n, c, h * P + i, w * P + j] * k[d, c, i, j] for c in C for i in P for j in P)
backward: [k]
tests:
  tiny: {N: 2, C: 2, H: 4, W: 6, D: 3, P: 2}
workloads:
  model: {N: 128, C: 3, H: 224, W: 224, D: 768, P: 16, dtype: bfloat16}
