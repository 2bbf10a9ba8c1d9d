doc: The symmetric cross-entropy of matching rows.
inputs:
  a: float[N, D]
  b: float[N, D]
params:
  scale: float = 14
outputs:
  loss: float[]
forward: |
  z[i, j] = scale * sum(a[i, d] * b[j, d] for d in D)
  across[i] = logsumexp(z[i, j] for j in N)
  down[j] = logsumexp(z[i, j] for i in N)
  loss = mean((across[i] + down[i]) / 2 - z[i, i] for i in N)
backward: [a, b]
draw:
  a: normal(0, 0.044)
  b: normal(0, 0.044)
tests:
  tiny: {N: 4, D: 3}
workloads:
  model: {N: 16384, D: 512, dtype: bfloat16}
