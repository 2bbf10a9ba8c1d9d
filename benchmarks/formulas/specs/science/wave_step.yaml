doc: A step of the acoustic wave equation, of fourth order in space, with zeros around the grid.
inputs:
  u: float[D, H, W]
  before: float[D, H, W]
  speed: float[D, H, W]
outputs:
  y: float[D, H, W]
forward: |
  laplacian[d: D, h: H, w: W] = sum(
      (-1 / 12, 4 / 3, -5 / 2, 4 / 3, -1 / 12)[k]
      * (pad(u, 0)[d + k - 2, h, w] + pad(u, 0)[d, h + k - 2, w] + pad(u, 0)[d, h, w + k - 2])
      for k in 5
  )
  y[d, h, w] = 2 * u[d, h, w] - before[d, h, w] + speed[d, h, w] ** 2 * laplacian[d, h, w]
backward: [u, before, speed]
draw:
  speed: uniform(0.1, 0.4)
tests:
  tiny: {D: 3, H: 6, W: 5}
workloads:
  model: {D: 187, H: 201, W: 201, dtype: float32}
