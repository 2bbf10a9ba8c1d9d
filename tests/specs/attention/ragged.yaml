doc: Sequences of different lengths. Padded keys are not read, and padded queries give zeros.
inputs:
  q: float[B, H, T, D]
  k: float[B, H, T, D]
  v: float[B, H, T, D]
  lengths: int[B]
outputs:
  y: float[B, H, T, D]
forward: |
  s[b, h, i, j] = sum(q[b, h, i, d] * k[b, h, j, d] for d in D) / sqrt(D)
  n[b] = clamp(lengths[b], 0, T)
  z[b, h, i] = logsumexp(s[b, h, i, j] for j in range(0, n[b]))
  y[b, h, i, d] = sum(exp(s[b, h, i, j] - z[b, h, i]) * v[b, h, j, d] for j in range(0, n[b])) if i < n[b] else 0
backward: [q, k, v]
draw:
  lengths: integers(0, T + 1)
tests:
  small: {B: 3, H: 1, T: 45, D: 24}
  tiles: {B: 4, H: 1, T: 300, D: 40, dtype: bfloat16}
