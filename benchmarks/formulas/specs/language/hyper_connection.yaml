doc: Mixes each token's residual streams, and adds a branch to each.
inputs:
  x: float[T, S, D]
  branch: float[T, D]
  mix: float[T, S, S]
  gate: float[T, S]
outputs:
  y: float[T, S, D]
forward: |
  z[t, i] = logsumexp(mix[t, i, j] for j in S)
  y[t, i, d] = sum(exp(mix[t, i, j] - z[t, i]) * x[t, j, d] for j in S) + 2 * sigmoid(gate[t, i]) * branch[t, d]
backward: [x, branch, mix, gate]
tests:
  tiny: {T: 3, S: 4, D: 5}
workloads:
  model: {T: 8192, S: 4, D: 2560, dtype: bfloat16}
