doc: A ranking loss. On an empty list its sort has no place to store.
inputs:
  s: float[B, N]
  rank: float[B, N]
outputs:
  loss: float[B]
forward: |
  o[b, k: N] = s[b, argsort(rank[b, n] for n in N)[k]]
  loss[b] = sum(logsumexp(o[b, j] for j in range(k, N)) - o[b, k] for k in N)
backward: [s]
tests:
  empty: {B: 3, N: 0}
