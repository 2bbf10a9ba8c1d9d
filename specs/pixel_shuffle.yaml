doc: Moves each group of `factor ** 2` channels into a square of pixels. It takes any dtype.
inputs:
  x: any[N, C, H, W]
params:
  factor: int = 2
require:
  - factor >= 1 and C % (factor * factor) == 0
sizes:
  O: C // (factor * factor)
outputs:
  y: dtype(x)[N, O, H * factor, W * factor]
static: [factor]
forward: |
  y[n, o, h, w] = x[n, (o * factor + h % factor) * factor + w % factor, h // factor, w // factor]
backward: [x]
workloads:
  upscale: {N: 16, C: 256, H: 128, W: 128}
