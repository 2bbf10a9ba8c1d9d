doc: Rotary position embedding of queries and keys.
inputs:
  q: float[B, H, T, 2 * D]
  k: float[B, KH, T, 2 * D]
  cos: float[B, T, 2 * D]
  sin: float[B, T, 2 * D]
outputs:
  new_q: float[B, H, T, 2 * D]
  new_k: float[B, KH, T, 2 * D]
static: [D]
forward: |
  new_q[b, h, t, d] = q[b, h, t, d] * cos[b, t, d] + (-q[b, h, t, d + D] if d < D else q[b, h, t, d - D]) * sin[b, t, d]
  new_k[b, h, t, d] = k[b, h, t, d] * cos[b, t, d] + (-k[b, h, t, d + D] if d < D else k[b, h, t, d - D]) * sin[b, t, d]
backward: [q, k]
tests:
  tiny: {B: 2, H: 4, KH: 2, T: 5, D: 3}
workloads:
  model: {B: 4, H: 32, KH: 8, T: 4096, D: 64, dtype: bfloat16}
