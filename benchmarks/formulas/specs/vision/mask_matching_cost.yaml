doc: Mask2Former's cost of matching each query to each true mask, a cross entropy and a Dice loss over sampled points.
inputs:
  x: float[B, Q, P]
  truth: float[B, M, P]
outputs:
  cost: float[B, Q, M]
forward: |
  entropy[b, q, m] = mean(
      softplus(-x[b, q, p]) * truth[b, m, p] + softplus(x[b, q, p]) * (1 - truth[b, m, p]) for p in P
  )
  overlap[b, q, m] = sum(sigmoid(x[b, q, p]) * truth[b, m, p] for p in P)
  area[b, q, m] = sum(sigmoid(x[b, q, p]) for p in P) + sum(truth[b, m, p] for p in P)
  cost[b, q, m] = 5 * entropy[b, q, m] + 5 * (1 - (2 * overlap[b, q, m] + 1) / (area[b, q, m] + 1))
draw:
  truth: choice(0, 0, 0, 1)
tests:
  tiny: {B: 2, Q: 3, M: 4, P: 9}
workloads:
  model: {B: 16, Q: 200, M: 30, P: 12544, dtype: float32}
