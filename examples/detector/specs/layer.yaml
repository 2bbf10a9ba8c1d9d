doc: A linear layer whose matrix, and then its bias, lie at `start` in one flat buffer of weights.
use: [linear]
inputs:
  x: float[B, K]
  weights: float[W]
params:
  start: int
  N: int
  activation: none | relu | sigmoid
require:
  - start >= 0 and start + N * (K + 1) <= W
static: [start, N, K]
outputs:
  y: float[B, N]
forward: |
  weight[n: N, k: K] = weights[start + n * K + k]
  bias[n: N] = weights[start + N * K + n]
  y = linear(x, weight, bias, activation=activation)
backward: [x, weights]
tests:
  inner: {B: 3, K: 4, W: 40, start: 7, N: 5}
