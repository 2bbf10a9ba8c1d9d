doc: Each token times its expert's weights. Tokens may come in any order, and a choice that is no expert gives zeros.
inputs:
  x: float[T, K]
  weight: float[E, N, K]
  expert: int[T]
outputs:
  y: float[T, N]
forward: |
  y[t, n] = sum(x[t, k] * pad(weight, 0)[expert[t], n, k] for k in K)
backward: [x, weight]
draw:
  expert: integers(-1, E + 1)
tests:
  tiny: {T: 9, K: 4, N: 5, E: 3}
  idle_experts: {T: 2, K: 3, N: 4, E: 6}
workloads:
  model: {T: 8192, K: 2048, N: 1024, E: 16, dtype: bfloat16}
