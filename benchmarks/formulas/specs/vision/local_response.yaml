doc: Divides by the energy of five neighbouring channels.
inputs:
  x: float[N, C, H, W]
outputs:
  y: float[N, C, H, W]
forward: |
  energy[n, c: C, h, w] = mean(pad(x, 0)[n, c + k - 2, h, w] ** 2 for k in 5)
  y[n, c, h, w] = x[n, c, h, w] * (1 + 0.1 * energy[n, c, h, w]) ** -0.75
backward: [x]
tests:
  tiny: {N: 2, C: 6, H: 2, W: 3}
workloads:
  model: {N: 128, C: 96, H: 55, W: 55, dtype: float32}
