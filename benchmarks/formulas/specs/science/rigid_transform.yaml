doc: Rotates and moves each frame's atoms.
inputs:
  turn: float[N, 3, 3]
  move: float[N, 3]
  x: float[N, A, 3]
outputs:
  y: float[N, A, 3]
forward: |
  y[n, a, i] = move[n, i] + sum(turn[n, i, j] * x[n, a, j] for j in 3)
backward: [turn, move, x]
tests:
  tiny: {N: 2, A: 4}
workloads:
  model: {N: 131072, A: 14, dtype: float32}
