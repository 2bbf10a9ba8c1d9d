doc: |
  Attention with grouped heads. A sequence has `lengths` keys, or all S, and its last query stands at its last key.
  A query sees the keys less than `window` away, and with `causal` none after it. One that sees no key gets zeros.
inputs:
  q: float[B, H, T, D]
  k: float[B, KH, S, D]
  v: float[B, KH, S, E]
  lengths: int[B] = 2147483647
params:
  causal: bool = false
  window: int = 0  # 0 for none
  scale: float = 0  # 0 for 1 / sqrt(D)
require: [KH >= 1, H % KH == 0, window >= 0]
sizes:
  G: max(H // KH, 1)
outputs:
  y: float[B, H, T, E]
forward: |
  n[b] = clamp(lengths[b], 0, S)
  ago[b, i: T, j: S] = i + n[b] - T - j
  sees[b, i, j] = j < n[b] and (not causal or ago[b, i, j] >= 0) and (window == 0 or abs(ago[b, i, j]) < window)
  s[b, h, i, j] = sum(q[b, h, i, d] * k[b, h // G, j, d] for d in D) * (scale if scale != 0 else rsqrt(D))
  z[b, h, i] = logsumexp(s[b, h, i, j] for j in S if sees[b, i, j])
  y[b, h, i, e] = sum(exp(s[b, h, i, j] - z[b, h, i]) * v[b, h // G, j, e] for j in S if sees[b, i, j])
backward: [q, k, v]
static: [D, E]
layouts:
  heads_last: {q: [B, T, H, D], k: [B, S, KH, D], v: [B, S, KH, E], y: [B, T, H, E]}
draw:
  lengths: integers(S // 2, S + 2)
tests:
  grouped: {B: 2, H: 4, KH: 2, T: 19, S: 37, D: 16, E: 24, causal: true}
  windowed: {B: 1, H: 2, KH: 1, T: 37, S: 21, D: 24, E: 16, window: 5, scale: 0.3, layout: heads_last}
workloads:
  gpt: {B: 4, H: 16, KH: 4, T: 1024, S: 1024, D: 64, E: 64, causal: true, dtype: bfloat16}
