doc: Causal attention in which each head has a learned score that takes weight and adds no value.
inputs:
  q: float[B, H, T, D]
  k: float[B, H, T, D]
  v: float[B, H, T, D]
  sink: float[H]
outputs:
  y: float[B, H, T, D]
forward: |
  s[b, h, i, j] = sum(q[b, h, i, d] * k[b, h, j, d] for d in D) / sqrt(D)
  m[b, h, i] = max(max(s[b, h, i, j] for j in T if j <= i), sink[h])
  total[b, h, i] = exp(sink[h] - m[b, h, i]) + sum(exp(s[b, h, i, j] - m[b, h, i]) for j in T if j <= i)
  y[b, h, i, d] = sum(exp(s[b, h, i, j] - m[b, h, i]) / total[b, h, i] * v[b, h, j, d] for j in T if j <= i)
backward: [q, k, v, sink]
draw:
  sink: normal(2, 1)
tests:
  small: {B: 1, H: 2, T: 37, D: 24}
  tiles: {B: 2, H: 2, T: 200, D: 64, dtype: bfloat16}
