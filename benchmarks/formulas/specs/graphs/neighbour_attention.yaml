doc: GATv2's attention over each node's sampled neighbours.
inputs:
  source: float[M, H, D]
  target: float[N, H, D]
  a: float[H, D]
  near: int[N, K]
outputs:
  y: float[N, H, D]
forward: |
  def leaky(v):
      return v if v > 0 else 0.2 * v
  score[n, k, h] = sum(a[h, d] * leaky(target[n, h, d] + pad(source, 0)[near[n, k], h, d]) for d in D)
  z[n, h] = logsumexp(score[n, k, h] for k in K)
  y[n, h, d] = sum(exp(score[n, k, h] - z[n, h]) * pad(source, 0)[near[n, k], h, d] for k in K)
backward: [source, target, a]
draw:
  a: normal(0, 0.2)
  near: integers(0, M)
tests:
  tiny: {M: 6, N: 3, H: 2, D: 3, K: 4}
workloads:
  model: {M: 120000, N: 20000, H: 4, D: 32, K: 15, dtype: float32}
