doc: The mean outer product over an alignment's sequences.
inputs:
  a: float[S, N, C]
  b: float[S, N, C]
outputs:
  y: float[N, N, C, C]
forward: |
  y[i, j, c, d] = mean(a[s, i, c] * b[s, j, d] for s in S)
backward: [a, b]
tests:
  tiny: {S: 4, N: 3, C: 2}
workloads:
  model: {S: 128, N: 256, C: 32, dtype: bfloat16}
