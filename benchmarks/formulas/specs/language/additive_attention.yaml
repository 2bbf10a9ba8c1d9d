doc: Bahdanau's attention.
inputs:
  q: float[B, T, A]
  k: float[B, S, A]
  w: float[A]
  v: float[B, S, D]
outputs:
  y: float[B, T, D]
forward: |
  score[b, t, s] = sum(w[a] * tanh(q[b, t, a] + k[b, s, a]) for a in A)
  z[b, t] = logsumexp(score[b, t, s] for s in S)
  y[b, t, d] = sum(exp(score[b, t, s] - z[b, t]) * v[b, s, d] for s in S)
backward: [q, k, w, v]
draw:
  w: normal(0, 0.05)
tests:
  tiny: {B: 2, T: 3, S: 4, A: 5, D: 3}
workloads:
  model: {B: 80, T: 50, S: 50, A: 500, D: 1000, dtype: float32}
