doc: Attention in which each key takes a share of what the later keys have left.
inputs:
  q: float[B, H, T, D]
  k: float[B, H, T, D]
  v: float[B, H, T, D]
outputs:
  y: float[B, H, T, D]
forward: |
  s[b, h, i, j] = sum(q[b, h, i, d] * k[b, h, j, d] for d in D) * rsqrt(D)
  used[b, h, i, j: T] = sum(softplus(s[b, h, i, m]) for m in range(j, i))
  y[b, h, i, d] = sum(exp(s[b, h, i, j] - used[b, h, i, j]) * v[b, h, j, d] for j in range(0, i))
backward: [q, k, v]
tests:
  tiny: {B: 1, H: 2, T: 19, D: 16}
workloads:
  model: {B: 2, H: 24, T: 2048, D: 64, dtype: bfloat16}
