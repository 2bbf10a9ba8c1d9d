doc: The expected place of each joint under the softmax of its heat map.
inputs:
  x: float[N, J, H, W]
outputs:
  row: float[N, J]
  column: float[N, J]
forward: |
  z[n, j] = logsumexp(x[n, j, h, w] for h in H for w in W)
  p[n, j, h, w] = exp(x[n, j, h, w] - z[n, j])
  row[n, j] = sum(p[n, j, h, w] * h for h in H for w in W)
  column[n, j] = sum(p[n, j, h, w] * w for h in H for w in W)
backward: [x]
tests:
  tiny: {N: 2, J: 3, H: 4, W: 5}
workloads:
  model: {N: 128, J: 17, H: 96, W: 72, dtype: float32}
