doc: A D2Q9 collision and the streaming after it, on a periodic grid.
inputs:
  f: float[3, 3, H, W]
outputs:
  y: float[3, 3, H, W]
forward: |
  density[h, w] = sum(f[i, j, h, w] for i in 3 for j in 3)
  u[h, w] = sum((i - 1) * f[i, j, h, w] for i in 3 for j in 3) / density[h, w]
  v[h, w] = sum((j - 1) * f[i, j, h, w] for i in 3 for j in 3) / density[h, w]
  along[i: 3, j: 3, h, w] = (i - 1) * u[h, w] + (j - 1) * v[h, w]
  calm[i: 3, j: 3, h, w] = (1, 4, 1)[i] * (1, 4, 1)[j] / 36 * density[h, w] * (
      1 + 3 * along[i, j, h, w] + 4.5 * along[i, j, h, w] ** 2 - 1.5 * (u[h, w] ** 2 + v[h, w] ** 2)
  )
  after[i, j, h, w] = f[i, j, h, w] + 1.6 * (calm[i, j, h, w] - f[i, j, h, w])
  y[i, j, h, w] = after[i, j, (h - i + 1) % H, (w - j + 1) % W]
draw:
  f: uniform(0.05, 0.15)
tests:
  tiny: {H: 4, W: 5}
workloads:
  model: {H: 1000, W: 3000, dtype: float32}
