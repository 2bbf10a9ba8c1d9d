doc: Latent attention, whose keys have a part for each head and a part that all heads share.
use: [softmax]
inputs:
  q: float[B, H, T, D]
  q_rotary: float[B, H, T, R]
  k: float[B, H, S, D]
  k_rotary: float[B, S, R]
  v: float[B, H, S, D]
outputs:
  y: float[B, H, T, D]
forward: |
  own[b, h, i, j] = sum(q[b, h, i, d] * k[b, h, j, d] for d in D)
  s[b, h, i, j] = (own[b, h, i, j] + sum(q_rotary[b, h, i, r] * k_rotary[b, j, r] for r in R)) / sqrt(D + R)
  p = softmax(s)
  y[b, h, i, d] = sum(p[b, h, i, j] * v[b, h, j, d] for j in S)
backward: [q, q_rotary, k, k_rotary, v]
tests:
  small: {B: 1, H: 2, T: 37, S: 45, D: 16, R: 8}
  tiles: {B: 2, H: 2, T: 200, S: 300, D: 128, R: 64, dtype: bfloat16}
