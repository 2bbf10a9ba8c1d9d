doc: One step of grouped-query attention over a paged cache.
inputs:
  q: float[B, H, G, D]
  k: float[P, S, H, D]
  v: float[P, S, H, D]
  table: int[B, M]
  length: int[B]
outputs:
  y: float[B, H, G, D]
forward: |
  score[b, h, g, m, s: S] = (
      sum(q[b, h, g, d] * pad(k, 0)[table[b, m], s, h, d] for d in D) / sqrt(D) if m * S + s < length[b] else -inf
  )
  z[b, h, g] = logsumexp(score[b, h, g, m, s] for m in M for s in S)
  y[b, h, g, d] = sum(
      exp(score[b, h, g, m, s] - z[b, h, g]) * pad(v, 0)[table[b, m], s, h, d] for m in M for s in S
  )
draw:
  table: integers(0, P)
  length: integers(M * S // 2, M * S + 1)
tests:
  tiny: {B: 2, H: 2, G: 3, D: 4, P: 5, S: 3, M: 2}
workloads:
  model: {B: 48, H: 8, G: 4, D: 128, P: 6144, S: 16, M: 128, dtype: bfloat16}
