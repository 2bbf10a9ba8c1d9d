doc: Causal attention with the heads after the length.
inputs:
  q: float[B, T, H, D]
  k: float[B, T, H, D]
  v: float[B, T, H, D]
outputs:
  y: float[B, T, H, D]
forward: |
  s[b, h, i, j] = sum(q[b, i, h, d] * k[b, j, h, d] for d in D) * rsqrt(D)
  z[b, h, i] = logsumexp(s[b, h, i, j] for j in T if j <= i)
  y[b, i, h, d] = sum(exp(s[b, h, i, j] - z[b, h, i]) * v[b, j, h, d] for j in T if j <= i)
backward: [q, k, v]
tests:
  small: {B: 1, H: 2, T: 37, D: 24}
  tiles: {B: 2, H: 2, T: 200, D: 128, dtype: bfloat16}
