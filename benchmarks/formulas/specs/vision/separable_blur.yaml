doc: One filter along the rows, and then along the columns.
inputs:
  x: float[N, C, H, W]
  k: float[11]
outputs:
  y: float[N, C, H - 10, W - 10]
forward: |
  across[n, c, h, w: W - 10] = sum(x[n, c, h, w + j] * k[j] for j in 11)
  y[n, c, h, w] = sum(across[n, c, h + i, w] * k[i] for i in 11)
backward: [x]
tests:
  tiny: {N: 1, C: 2, H: 12, W: 13}
workloads:
  model: {N: 16, C: 3, H: 512, W: 512, dtype: float32}
