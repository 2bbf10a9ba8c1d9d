doc: The energy of each atom among its listed neighbours.
inputs:
  place: float[N, 3]
  near: int[N, K]
outputs:
  y: float[N]
forward: |
  r2[n, k] = 1 + sum((place[n, c] - pad(place, 0)[near[n, k], c]) ** 2 for c in 3)
  y[n] = 4 * sum(r2[n, k] ** -6 - r2[n, k] ** -3 for k in K)
backward: [place]
draw:
  near: integers(0, N)
tests:
  tiny: {N: 4, K: 3}
workloads:
  model: {N: 200000, K: 64, dtype: float32}
