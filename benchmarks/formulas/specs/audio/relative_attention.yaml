doc: The Conformer's attention, with a score for each distance between frames.
inputs:
  q: float[B, H, T, D]
  k: float[B, H, T, D]
  v: float[B, H, T, D]
  position: float[H, 2 * T - 1, D]
outputs:
  y: float[B, H, T, D]
forward: |
  score[b, h, t, s] = sum(q[b, h, t, d] * (k[b, h, s, d] + position[h, s - t + T - 1, d]) for d in D) / sqrt(D)
  z[b, h, t] = logsumexp(score[b, h, t, s] for s in T)
  y[b, h, t, d] = sum(exp(score[b, h, t, s] - z[b, h, t]) * v[b, h, s, d] for s in T)
backward: [q, k, v, position]
tests:
  tiny: {B: 2, H: 2, T: 4, D: 3}
workloads:
  model: {B: 16, H: 8, T: 375, D: 64, dtype: bfloat16}
