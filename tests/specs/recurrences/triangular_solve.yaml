doc: Forward substitution, in which each step reads all those before it.
inputs: {a: "float[B, N, N]", y: "float[B, N]"}
outputs: {x: "float[B, N]"}
forward: |
  for i in N:
      x[b, i] = (y[b, i] - sum(a[b, i, j] * x[b, j] for j in range(0, i)) / N) / (2 + abs(a[b, i, i]))
backward: [a, y]
