doc: Swin's cosine attention in each window, with a table of relative biases.
inputs:
  q: float[B, H, N, D]
  k: float[B, H, N, D]
  v: float[B, H, N, D]
  table: float[R, H]
  offset: int[N, N]
outputs:
  y: float[B, H, N, D]
forward: |
  qn[b, h, i, d] = q[b, h, i, d] / max(sqrt(sum(q[b, h, i, e] ** 2 for e in D)), 1e-12)
  kn[b, h, j, d] = k[b, h, j, d] / max(sqrt(sum(k[b, h, j, e] ** 2 for e in D)), 1e-12)
  score[b, h, i, j] = 10 * sum(qn[b, h, i, d] * kn[b, h, j, d] for d in D) + pad(table, 0)[offset[i, j], h]
  z[b, h, i] = logsumexp(score[b, h, i, j] for j in N)
  y[b, h, i, d] = sum(exp(score[b, h, i, j] - z[b, h, i]) * v[b, h, j, d] for j in N)
backward: [q, k, v, table]
draw:
  offset: integers(0, R)
tests:
  tiny: {B: 2, H: 2, N: 4, D: 3, R: 9}
workloads:
  model: {B: 1024, H: 6, N: 49, D: 32, R: 169, dtype: bfloat16}
