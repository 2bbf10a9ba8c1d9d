doc: Attention over a cache of pages. Each sequence lists its pages in a table.
inputs:
  q: float[B, H, T, D]
  k: float[P, L, H, D]
  v: float[P, L, H, D]
  table: int[B, M]
  lengths: int[B]
require: [P >= 1, L >= 1]
sizes:
  S: M * L
outputs:
  y: float[B, H, T, D]
forward: |
  page[b, j: S] = clamp(table[b, j // L], 0, P - 1)
  s[b, h, i, j: S] = sum(q[b, h, i, d] * k[page[b, j], j % L, h, d] for d in D) / sqrt(D)
  z[b, h, i] = logsumexp(s[b, h, i, j] for j in S if j < lengths[b])
  y[b, h, i, d] = sum(exp(s[b, h, i, j] - z[b, h, i]) * v[page[b, j], j % L, h, d] for j in S if j < lengths[b])
backward: [q, k, v]
draw:
  table: integers(0, P)
  lengths: integers(S // 2, S + 1)
tests:
  small: {B: 1, H: 2, T: 37, D: 16, P: 7, L: 8, M: 6}
  tiles: {B: 2, H: 2, T: 200, D: 128, P: 40, L: 16, M: 19, dtype: bfloat16}
