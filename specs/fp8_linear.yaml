doc: A linear layer on float8 inputs and weights, with a scale for each row of both.
inputs:
  x: float8_e4m3fn[M, K]
  weight: float8_e4m3fn[N, K]
  x_scale: float32[M]
  weight_scale: float32[N]
outputs:
  y: bfloat16[M, N]
forward: |
  y[m, n] = x_scale[m] * weight_scale[n] * sum(x[m, k] * weight[n, k] for k in K)
draw:
  x_scale: uniform(0.5, 2)
  weight_scale: uniform(0.01, 0.04)
tests:
  tiny: {M: 3, K: 4, N: 5}
workloads:
  model: {M: 4096, K: 4096, N: 4096, dtype: bfloat16}
