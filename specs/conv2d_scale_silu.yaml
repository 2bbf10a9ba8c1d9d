doc: A convolution, then a scale and a shift for each channel (a folded batch norm), then SiLU.
use: [conv2d]
inputs:
  x: float[N, C, H, W]
  weight: float[O, CG, KH, KW]
  scale: float[O]
  shift: float[O]
params:
  stride: int[2] = 1
  padding: int[2] = 0
  groups: int = 1
sizes:
  OH: (H + 2 * padding[0] - KH) // stride[0] + 1
  OW: (W + 2 * padding[1] - KW) // stride[1] + 1
outputs:
  y: float[N, O, OH, OW]
forward: |
  features = conv2d(x, weight, stride=stride, padding=padding, groups=groups)
  z[n, o, oh, ow] = features[n, o, oh, ow] * scale[o] + shift[o]
  y[n, o, oh, ow] = z[n, o, oh, ow] * sigmoid(z[n, o, oh, ow])
backward: [x, weight, scale, shift]
layouts:
  channels_last: {x: [N, H, W, C], weight: [O, KH, KW, CG], y: [N, OH, OW, O]}
tests:
  dense: {N: 1, C: 16, H: 7, W: 6, O: 24, CG: 16, KH: 3, KW: 3, padding: 1, layout: channels_last}
workloads:
  res56: {N: 64, C: 64, H: 56, W: 56, O: 64, CG: 64, KH: 3, KW: 3, padding: 1, dtype: bfloat16, layout: channels_last}
