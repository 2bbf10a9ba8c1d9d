doc: Each query token's best match in each document, summed.
inputs:
  q: float[A, T, D]
  p: float[B, S, D]
outputs:
  y: float[A, B]
forward: |
  score[a, b, t, s] = sum(q[a, t, d] * p[b, s, d] for d in D)
  y[a, b] = sum(max(score[a, b, t, s] for s in S) for t in T)
tests:
  tiny: {A: 2, T: 3, D: 4, B: 3, S: 5}
workloads:
  model: {A: 64, T: 32, D: 128, B: 512, S: 180, dtype: bfloat16}
