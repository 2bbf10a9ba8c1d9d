doc: The outgoing triangle product of a pair representation.
inputs:
  a: float[N, N, C]
  b: float[N, N, C]
outputs:
  y: float[N, N, C]
forward: |
  y[i, j, c] = sum(a[i, k, c] * b[j, k, c] for k in N)
backward: [a, b]
tests:
  tiny: {N: 3, C: 2}
workloads:
  model: {N: 384, C: 128, dtype: bfloat16}
