doc: Spreads each particle's mass over the eight nearest points of a periodic grid.
inputs:
  place: float[N, 3]
  mass: float[N]
params:
  side: int
outputs:
  grid: float[side, side, side]
forward: |
  cell[n, a] = int(floor(place[n, a]))
  share[n, a, k: 2] = place[n, a] - cell[n, a] if k == 1 else 1 - (place[n, a] - cell[n, a])
  grid[d, h, w] = 0
  for n in N:
      for i in 2:
          for j in 2:
              for k in 2:
                  grid[(cell[n, 0] + i) % side, (cell[n, 1] + j) % side, (cell[n, 2] + k) % side] += (
                      mass[n] * share[n, 0, i] * share[n, 1, j] * share[n, 2, k]
                  )
backward: [place, mass]
draw:
  place: uniform(0, side)
  mass: uniform(0.5, 1.5)
tests:
  tiny: {N: 7, side: 3}
workloads:
  model: {N: 1000000, side: 200, dtype: float32}
