doc: Sinkhorn's iterations, whose count is a param.
inputs: {cost: "float[B, N, M]"}
params: {rounds: int = 3}
require: [rounds >= 1]
outputs: {plan: "float[B, N, M]"}
forward: |
  for r in rounds:
      f[b, r, i] = -logsumexp(pad(g, 0)[b, r - 1, j] - cost[b, i, j] for j in M)
      g[b, r, j] = -logsumexp(f[b, r, i] - cost[b, i, j] for i in N)
  plan[b, i, j] = exp(f[b, rounds - 1, i] + g[b, rounds - 1, j] - cost[b, i, j])
backward: [cost]
