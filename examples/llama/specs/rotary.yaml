doc: Rotary position embedding with heads before positions, and with a full-width table for each sequence.
inputs:
  x: float[B, H, T, 2 * D]
  cos: float[B, T, 2 * D]
  sin: float[B, T, 2 * D]
outputs:
  y: float[B, H, T, 2 * D]
static: [D]
forward: |
  y[b, h, t, d] = x[b, h, t, d] * cos[b, t, d] + (-x[b, h, t, d + D] if d < D else x[b, h, t, d - D]) * sin[b, t, d]
backward: [x]
layouts:
  heads_last: {x: [B, T, H, 3], y: [B, T, H, 3]}
workloads:
  queries: {B: 4, H: 32, T: 2048, D: 32, dtype: bfloat16, layout: heads_last}
