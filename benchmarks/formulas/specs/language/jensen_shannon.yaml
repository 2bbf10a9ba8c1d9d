doc: The Jensen-Shannon divergence between two rows of logits.
inputs:
  a: float[T, V]
  b: float[T, V]
outputs:
  y: float[T]
forward: |
  p[t, v] = a[t, v] - logsumexp(a[t, u] for u in V)
  q[t, v] = b[t, v] - logsumexp(b[t, u] for u in V)
  m[t, v] = log((exp(p[t, v]) + exp(q[t, v])) / 2)
  y[t] = sum(exp(p[t, v]) * (p[t, v] - m[t, v]) + exp(q[t, v]) * (q[t, v] - m[t, v]) for v in V) / 2
backward: [a]
tests:
  tiny: {T: 3, V: 7}
workloads:
  model: {T: 2048, V: 50257, dtype: bfloat16}
