doc: Each block of 64 queries attends to the blocks of keys that a table lists.
inputs:
  q: float[B, H, T, D]
  k: float[B, H, T, D]
  v: float[B, H, T, D]
  table: int[B, H, T // 64, K]
require: [T % 64 == 0]
outputs:
  y: float[B, H, T, D]
forward: |
  key[b, h, i: T, n, j: 64] = clamp(table[b, h, i // 64, n], 0, T // 64 - 1) * 64 + j
  s[b, h, i, n, j] = sum(q[b, h, i, d] * k[b, h, key[b, h, i, n, j], d] for d in D) / sqrt(D)
  z[b, h, i] = logsumexp(s[b, h, i, n, j] for n in K for j in 64)
  y[b, h, i, d] = sum(exp(s[b, h, i, n, j] - z[b, h, i]) * v[b, h, key[b, h, i, n, j], d] for n in K for j in 64)
backward: [q, k, v]
draw:
  table: integers(0, T // 64 + 1)
tests:
  narrow: {B: 3, H: 2, T: 64, D: 4, K: 4, dtype: bfloat16}
  blocks: {B: 1, H: 2, T: 192, D: 16, K: 2, dtype: bfloat16}
