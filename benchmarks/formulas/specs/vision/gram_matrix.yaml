doc: The products of each pair of channels.
inputs:
  x: float[N, C, P]
outputs:
  y: float[N, C, C]
forward: |
  y[n, a, b] = mean(x[n, a, p] * x[n, b, p] for p in P)
backward: [x]
tests:
  tiny: {N: 2, C: 3, P: 4}
workloads:
  model: {N: 8, C: 128, P: 65536, dtype: bfloat16}
