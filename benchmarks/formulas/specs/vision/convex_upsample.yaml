doc: RAFT's upsampling, in which each fine pixel is a softmax's mix of nine coarse ones.
inputs:
  flow: float[N, C, H, W]
  mask: float[N, 9, U, U, H, W]
outputs:
  y: float[N, C, H * U, W * U]
forward: |
  z[n, i, j, h, w] = logsumexp(mask[n, k, i, j, h, w] for k in 9)
  fine[n, c, i, j, h, w] = U * sum(
      exp(mask[n, k, i, j, h, w] - z[n, i, j, h, w]) * pad(flow, 0)[n, c, h + k // 3 - 1, w + k % 3 - 1] for k in 9
  )
  y[n, c, p, q] = fine[n, c, p % U, q % U, p // U, q // U]
backward: [flow, mask]
tests:
  tiny: {N: 2, C: 2, H: 3, W: 4, U: 2}
workloads:
  model: {N: 12, C: 2, H: 46, W: 62, U: 8, dtype: float32}
