doc: The subscript that the gradient solves for also bounds a range.
inputs:
  x: float[N, N]
outputs:
  y: float[N]
forward: |
  y[i: N] = sum(x[i // 3, i] for j in range(min(i // 3 + i, N)) if x[i, j] > 0)
backward: [x]
tests:
  eight: {N: 8}
