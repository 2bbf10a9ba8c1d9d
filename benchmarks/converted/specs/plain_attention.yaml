doc: Attention with a mask that is added, and three heads of queries for each of keys, in the shipped spec's form.
inputs:
  q: float[B, 3 * KH, T, D]
  k: float[B, KH, S, D]
  v: float[B, KH, S, E]
  mask: float[B, 1, T, S]
params:
  scaling: float = 0.088
outputs:
  y: float[B, T, 3 * KH, E]
static: [D, E]
forward: |
  s[b, h, i, j] = sum(q[b, h, i, d] * k[b, h // 3, j, d] for d in D) * scaling + mask[b, 0, i, j]
  z[b, h, i] = logsumexp(s[b, h, i, j] for j in S)
  y[b, i, h, e] = sum(exp(s[b, h, i, j] - z[b, h, i]) * v[b, h // 3, j, e] for j in S)
backward: [q, k, v]
tests:
  tiny: {B: 2, KH: 2, T: 5, S: 7, D: 4, E: 8}
workloads:
  model: {B: 4, KH: 8, T: 2048, S: 2048, D: 128, E: 128, dtype: bfloat16}
