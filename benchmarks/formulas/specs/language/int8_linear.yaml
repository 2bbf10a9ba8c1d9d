doc: A linear layer on int8 weights, with each row of the input rounded to int8.
inputs:
  x: float[M, K]
  w: int8[N, K]
  ws: float32[N]
  bias: float[N]
outputs:
  y: float[M, N]
forward: |
  xs[m] = max(max(abs(x[m, k]) for k in K), 1e-5) / 127
  xq[m, k] = cast(x[m, k] / xs[m], int8)
  y[m, n] = sum(xq[m, k] * w[n, k] for k in K) * xs[m] * ws[n] + bias[n]
draw:
  w: integers(-127, 128)
tests:
  tiny: {M: 5, N: 19, K: 40}
workloads:
  model: {M: 4096, N: 4096, K: 4096, dtype: bfloat16}
