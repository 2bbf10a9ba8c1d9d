doc: The shipped convolution, a batch norm with fixed statistics, ReLU and the shipped max pooling.
use: [conv2d, max_pool2d]
inputs:
  x: float[N, C, H, W]
  weight: float[O, C, KH, KW]
  gain: float[O]
  shift: float[O]
  middle: float[O]
  variance: float[O]
require: [KH == 3, KW == 3]
outputs:
  y: float[N, O, H // 2, W // 2]
forward: |
  z = conv2d(x, weight, padding=1)
  active[n, o, h, w] = relu((z[n, o, h, w] - middle[o]) * rsqrt(variance[o] + 1e-5) * gain[o] + shift[o])
  y = max_pool2d(active, window=2)
backward: [x, weight, gain, shift]
layouts:
  channels_last: {x: [N, H, W, C], weight: [O, KH, KW, C], y: [N, 2, 3, O]}
draw:
  weight: normal(0, 0.04)
  variance: uniform(0.5, 2)
tests:
  tiny: {N: 2, C: 3, H: 6, W: 8, O: 4, KH: 3, KW: 3, layout: channels_last}
workloads:
  model: {N: 32, C: 64, H: 112, W: 112, O: 128, KH: 3, KW: 3, dtype: bfloat16, layout: channels_last}
