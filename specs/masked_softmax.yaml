doc: Attention weights from scores, with a mask on the keys. A query that sees no key, or only -inf, gets zeros.
inputs:
  scores: float[N, H, Q, K]
  visible: bool[N, K] = 1
params:
  scale: float = 1
  causal: bool = false
outputs:
  weights: float[N, H, Q, K]
forward: |
  sees[n, q: Q, k] = visible[n, k] and (not causal or k <= q + K - Q)
  z[n, h, q, k] = scores[n, h, q, k] * scale if sees[n, q, k] else -inf
  top[n, h, q] = detach(max(z[n, h, q, k] for k in K))
  total[n, h, q] = sum(exp(z[n, h, q, k] - top[n, h, q]) for k in K)
  counts[n, h, q, k] = sees[n, q, k] and top[n, h, q] != -inf
  weights[n, h, q, k] = exp(z[n, h, q, k] - top[n, h, q]) / total[n, h, q] if counts[n, h, q, k] else 0
backward: [scores]
workloads:
  gpt: {N: 8, H: 16, Q: 1024, K: 1024, causal: true}
