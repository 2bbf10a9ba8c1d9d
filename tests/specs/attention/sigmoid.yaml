doc: Causal attention with a sigmoid in place of the softmax.
inputs:
  q: float[B, H, T, D]
  k: float[B, H, T, D]
  v: float[B, H, T, D]
outputs:
  y: float[B, H, T, D]
forward: |
  s[b, h, i, j] = sum(q[b, h, i, d] * k[b, h, j, d] for d in D) / sqrt(D)
  y[b, h, i, d] = sum(sigmoid(s[b, h, i, j] - log(T)) * v[b, h, j, d] for j in T if j <= i)
backward: [q, k, v]
tests:
  small: {B: 1, H: 2, T: 45, D: 24}
  tiles: {B: 2, H: 2, T: 300, D: 96, dtype: float16}
