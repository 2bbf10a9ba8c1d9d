doc: The Cholesky factor of a matrix with a heavy diagonal. Each step reads earlier rows and its own.
inputs: {a: "float[B, N, N]"}
outputs: {low: "float[B, N, N]"}
forward: |
  for i in N:
      for j in N:
          rest[b, i, j] = a[b, i, j] + N * (i == j) - sum(low[b, i, k] * low[b, j, k] for k in range(0, j)) if j <= i else 0
          low[b, i, j] = sqrt(rest[b, i, j]) if i == j else rest[b, i, j] / low[b, j, j] if j < i else 0
backward: [a]
draw: {a: "uniform(0, 0.5)"}
