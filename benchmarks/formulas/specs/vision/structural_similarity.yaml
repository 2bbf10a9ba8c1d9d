doc: Each image's mean SSIM, under a uniform window.
inputs:
  a: float[N, C, H, W]
  b: float[N, C, H, W]
sizes:
  P: H - 6
  Q: W - 6
outputs:
  y: float[N]
forward: |
  ma[n, c, p: P, q: Q] = mean(a[n, c, p + i, q + j] for i in 7 for j in 7)
  mb[n, c, p: P, q: Q] = mean(b[n, c, p + i, q + j] for i in 7 for j in 7)
  squares[n, c, p: P, q: Q] = mean(a[n, c, p + i, q + j] ** 2 + b[n, c, p + i, q + j] ** 2 for i in 7 for j in 7)
  cross[n, c, p: P, q: Q] = mean(a[n, c, p + i, q + j] * b[n, c, p + i, q + j] for i in 7 for j in 7)
  def similarity(u, v, both, mixed):
      light = (2 * u * v + 1e-4) / (u ** 2 + v ** 2 + 1e-4)
      return light * (2 * (mixed - u * v) + 9e-4) / (both - u ** 2 - v ** 2 + 9e-4)
  y[n] = mean(
      similarity(ma[n, c, p, q], mb[n, c, p, q], squares[n, c, p, q], cross[n, c, p, q])
      for c in C for p in P for q in Q
  )
backward: [a]
draw:
  a: uniform(0, 1)
  b: uniform(0, 1)
tests:
  tiny: {N: 2, C: 2, H: 9, W: 8}
workloads:
  model: {N: 1, C: 3, H: 1080, W: 1920, dtype: float32}
