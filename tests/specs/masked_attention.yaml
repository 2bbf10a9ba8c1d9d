doc: Causal attention with an optional mask on the keys.
inputs:
  q: float[B, T, D]
  k: float[B, S, D]
  v: float[B, S, E]
  keep: bool[B, S] = True
outputs:
  y: float[B, T, E]
forward: |
  s[b, i, j] = sum(q[b, i, d] * k[b, j, d] for d in D) * rsqrt(D)
  z[b, i] = logsumexp(s[b, i, j] for j in S if j <= i and keep[b, j])
  y[b, i, e] = sum(exp(s[b, i, j] - z[b, i]) * v[b, j, e] for j in S if j <= i and keep[b, j])
backward: [q, k, v]
