doc: Causal attention with padded keys, through the shipped masked softmax.
use: [masked_softmax]
inputs:
  q: float[B, H, T, D]
  k: float[B, H, S, D]
  v: float[B, H, S, D]
  visible: bool[B, S]
outputs:
  y: float[B, H, T, D]
forward: |
  s[b, h, i, j] = sum(q[b, h, i, d] * k[b, h, j, d] for d in D)
  p = masked_softmax(s, visible, scale=1 / sqrt(D), causal=True)
  y[b, h, i, d] = sum(p[b, h, i, j] * v[b, h, j, d] for j in S)
backward: [q, k, v]
tests:
  small: {B: 1, H: 2, T: 37, S: 45, D: 24}
  tiles: {B: 2, H: 2, T: 200, S: 300, D: 128, dtype: bfloat16}
