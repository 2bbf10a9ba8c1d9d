doc: The softened acceleration of each body.
inputs:
  x: float[N, 3]
  mass: float[N]
outputs:
  y: float[N, 3]
forward: |
  r2[i, j] = sum((x[j, k] - x[i, k]) ** 2 for k in 3) + 0.01
  y[i, k] = sum(mass[j] * (x[j, k] - x[i, k]) * r2[i, j] ** -1.5 for j in N)
draw:
  mass: uniform(0.5, 2)
tests:
  tiny: {N: 5}
workloads:
  model: {N: 8192, dtype: float32}
