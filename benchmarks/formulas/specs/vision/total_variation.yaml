doc: The mean step between neighbouring pixels.
inputs:
  x: float[N, C, H, W]
outputs:
  loss: float[]
forward: |
  down = mean(abs(x[n, c, h + 1, w] - x[n, c, h, w]) for n in N for c in C for h in H - 1 for w in W)
  across = mean(abs(x[n, c, h, w + 1] - x[n, c, h, w]) for n in N for c in C for h in H for w in W - 1)
  loss = down + across
backward: [x]
tests:
  tiny: {N: 2, C: 2, H: 3, W: 4}
workloads:
  model: {N: 32, C: 3, H: 512, W: 512, dtype: float32}
