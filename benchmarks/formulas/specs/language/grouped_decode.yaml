doc: One step of grouped-query attention, with no axis for the query's position.
inputs:
  q: float[B, H, D]
  k: float[B, KH, S, D]
  v: float[B, KH, S, D]
  n: int[B]
sizes:
  G: H // KH
require: [KH >= 1, H % KH == 0]
outputs:
  y: float[B, H, D]
forward: |
  s[b, h, j] = sum(q[b, h, d] * k[b, h // G, j, d] for d in D) * rsqrt(D)
  z[b, h] = logsumexp(s[b, h, j] for j in S if j < n[b])
  y[b, h, d] = sum(exp(s[b, h, j] - z[b, h]) * v[b, h // G, j, d] for j in S if j < n[b])
draw:
  n: integers(1, S + 1)
tests:
  tiny: {B: 2, H: 4, KH: 2, S: 37, D: 16}
workloads:
  model: {B: 8, H: 32, KH: 8, S: 16384, D: 128, dtype: bfloat16}
