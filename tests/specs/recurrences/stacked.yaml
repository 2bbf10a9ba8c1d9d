doc: Nested loops with statements before, between and after them.
inputs: {x: "float[B, N, M]"}
outputs: {y: "float[B, N]", inner: "float[B, N, M]"}
forward: |
  for i in N:
      start[b, i] = pad(y, 0.5)[b, i - 1] / 2
      for j in M:
          inner[b, i, j] = tanh((inner[b, i, j - 1] if j > 0 else start[b, i]) / 2 + x[b, i, j])
      middle[b, i] = pad(inner, 0)[b, i, M - 1]
      for j in reversed(M):
          back[b, i, j] = pad(back, 0)[b, i, j + 1] / 2 + inner[b, i, j] * middle[b, i]
      y[b, i] = sin(pad(back, 0)[b, i, 0]) / 2
backward: [x]
