doc: The cosine of each pair of two sets of embeddings.
inputs:
  a: float[M, D]
  b: float[N, D]
outputs:
  y: float[M, N]
forward: |
  u[m, d] = a[m, d] * rsqrt(sum(a[m, e] ** 2 for e in D))
  v[n, d] = b[n, d] * rsqrt(sum(b[n, e] ** 2 for e in D))
  y[m, n] = sum(u[m, d] * v[n, d] for d in D)
backward: [a, b]
tests:
  tiny: {M: 3, N: 4, D: 5}
workloads:
  model: {M: 4096, N: 10000, D: 768, dtype: bfloat16}
