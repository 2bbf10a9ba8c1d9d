doc: The soft Dice score of each class.
inputs:
  x: float[N, C, P]
  label: int[N, P]
outputs:
  y: float[C]
forward: |
  z[n, p] = logsumexp(x[n, c, p] for c in C)
  q[n, c, p] = exp(x[n, c, p] - z[n, p])
  both[c] = sum(q[n, c, p] for n in N for p in P if label[n, p] == c)
  y[c] = 2 * both[c] / sum(q[n, c, p] + (label[n, p] == c) for n in N for p in P)
backward: [x]
draw:
  label: integers(0, C)
tests:
  tiny: {N: 2, C: 3, P: 5}
workloads:
  model: {N: 8, C: 19, P: 262144, dtype: bfloat16}
