doc: NAT's attention of each pixel over the 7 by 7 around it, in a window that stops at the map's edges.
inputs:
  q: float[N, H, W, A, D]
  k: float[N, H, W, A, D]
  v: float[N, H, W, A, D]
require: [H >= 7, W >= 7]
outputs:
  y: float[N, H, W, A, D]
forward: |
  def start(at, length):
      return clamp(at - 3, 0, length - 7)
  score[n, h, w, a, i: 7, j: 7] = (
      sum(q[n, h, w, a, d] * k[n, start(h, H) + i, start(w, W) + j, a, d] for d in D) / sqrt(D)
  )
  z[n, h, w, a] = logsumexp(score[n, h, w, a, i, j] for i in 7 for j in 7)
  y[n, h, w, a, d] = sum(
      exp(score[n, h, w, a, i, j] - z[n, h, w, a]) * v[n, start(h, H) + i, start(w, W) + j, a, d]
      for i in 7 for j in 7
  )
backward: [q, k, v]
tests:
  tiny: {N: 2, H: 9, W: 8, A: 2, D: 3}
workloads:
  model: {N: 32, H: 28, W: 28, A: 4, D: 32, dtype: bfloat16}
