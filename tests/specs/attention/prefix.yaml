doc: A prefix language model. Every query sees the prompt, and the rest is causal.
inputs:
  q: float[B, H, T, D]
  k: float[B, H, T, D]
  v: float[B, H, T, D]
  prompt: int[B]
outputs:
  y: float[B, H, T, D]
forward: |
  s[b, h, i, j] = sum(q[b, h, i, d] * k[b, h, j, d] for d in D) / sqrt(D)
  sees[b, i: T, j: T] = j < prompt[b] or j <= i
  z[b, h, i] = logsumexp(s[b, h, i, j] for j in T if sees[b, i, j])
  y[b, h, i, d] = sum(exp(s[b, h, i, j] - z[b, h, i]) * v[b, h, j, d] for j in T if sees[b, i, j])
backward: [q, k, v]
draw:
  prompt: integers(0, T + 1)
tests:
  small: {B: 2, H: 1, T: 37, D: 24}
  tiles: {B: 2, H: 2, T: 200, D: 96, dtype: bfloat16}
