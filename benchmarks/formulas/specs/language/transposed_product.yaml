doc: A product of two transposed matrices, at ragged sizes.
inputs:
  a: float[K, M]
  b: float[N, K]
outputs:
  y: float[M, N]
forward: |
  y[m, n] = sum(a[k, m] * b[n, k] for k in K)
backward: [a, b]
tests:
  tiny: {M: 3, K: 4, N: 5}
workloads:
  model: {M: 3000, K: 5000, N: 2056, dtype: bfloat16}
