doc: A step of diffusion on a periodic grid.
inputs:
  u: float[D, H, W]
outputs:
  y: float[D, H, W]
forward: |
  y[d, h, w] = 0.4 * u[d, h, w] + 0.1 * (
      u[(d + 1) % D, h, w] + u[(d - 1) % D, h, w] + u[d, (h + 1) % H, w] + u[d, (h - 1) % H, w]
      + u[d, h, (w + 1) % W] + u[d, h, (w - 1) % W]
  )
backward: [u]
tests:
  tiny: {D: 3, H: 4, W: 5}
workloads:
  model: {D: 256, H: 256, W: 256, dtype: float32}
