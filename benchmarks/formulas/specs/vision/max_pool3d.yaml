doc: The largest of each cube of eight voxels.
inputs:
  x: float[N, C, D, H, W]
outputs:
  y: float[N, C, D // 2, H // 2, W // 2]
forward: |
  y[n, c, d, h, w] = max(x[n, c, 2 * d + i, 2 * h + j, 2 * w + k] for i in 2 for j in 2 for k in 2)
backward: [x]
tests:
  tiny: {N: 1, C: 2, D: 2, H: 4, W: 5}
workloads:
  model: {N: 4, C: 32, D: 64, H: 64, W: 64, dtype: float32}
