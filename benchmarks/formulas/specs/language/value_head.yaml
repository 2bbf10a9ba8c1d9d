doc: A linear layer with one output.
inputs:
  x: float[T, D]
  w: float[N, D]
  bias: float[N]
outputs:
  y: float[T, N]
forward: |
  y[t, n] = bias[n] + sum(x[t, d] * w[n, d] for d in D)
backward: [x, w, bias]
tests:
  tiny: {T: 3, D: 4, N: 1}
workloads:
  model: {T: 16384, D: 4096, N: 1, dtype: bfloat16}
