doc: Max pooling. As in PyTorch, the gradient of a tie goes to the window's first element.
inputs:
  x: float[N, C, H, W]
params:
  window: int = 2
  stride: int = window
  padding: int = 0
require:
  - stride >= 1 and 0 <= 2 * padding <= window
  - 1 <= window <= min(H, W) + 2 * padding
  - window <= 15  # so that the backward finds each maximum from one byte
sizes:
  OH: (H + 2 * padding - window) // stride + 1
  OW: (W + 2 * padding - window) // stride + 1
outputs:
  y: float[N, C, OH, OW]
static: [window, stride, padding]
layouts:
  channels_last:
    x: [N, H, W, C]
    y: [N, OH, OW, C]
forward: |
  y[n, c, oh, ow] = max(
      (pad(x, -inf)[n, c, oh * stride + i - padding, ow * stride + j - padding] for i in window for j in window),
      ties="first")
backward: [x]
workloads:
  resnet: {N: 64, C: 64, H: 112, W: 112, window: 3, stride: 2, padding: 1}
