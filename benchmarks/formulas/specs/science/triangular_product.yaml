doc: The lower triangle of one matrix times another.
inputs:
  a: float[N, N]
  b: float[N, M]
outputs:
  y: float[N, M]
forward: |
  y[i, m] = sum(a[i, j] * b[j, m] for j in N if j <= i)
backward: [a, b]
tests:
  tiny: {N: 4, M: 3}
workloads:
  model: {N: 4096, M: 4096, dtype: bfloat16}
