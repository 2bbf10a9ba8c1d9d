doc: 3-D convolution with stride, zero padding and a bias.
inputs:
  x: float[N, C, D, H, W]
  weight: float[O, C, KD, KH, KW]
  bias: float[O]
params:
  stride: int[3] = 1
  padding: int[3] = 0
require:
  - min(stride[0], stride[1], stride[2]) >= 1
  - min(padding[0], padding[1], padding[2]) >= 0
  - min(OD, OH, OW) >= 1
sizes:
  OD: (D + 2 * padding[0] - KD) // stride[0] + 1
  OH: (H + 2 * padding[1] - KH) // stride[1] + 1
  OW: (W + 2 * padding[2] - KW) // stride[2] + 1
outputs:
  y: float[N, O, OD, OH, OW]
forward: |
  def source(out, tap, axis):
      return out * stride[axis] + tap - padding[axis]
  y[n, o, od, oh, ow] = bias[o] + sum(
      pad(x, 0)[n, c, source(od, kd, 0), source(oh, kh, 1), source(ow, kw, 2)] * weight[o, c, kd, kh, kw]
      for c in C for kd in KD for kh in KH for kw in KW
  )
backward: [x, weight, bias]
tests:
  tiny: {N: 2, C: 2, D: 3, H: 4, W: 3, O: 3, KD: 2, KH: 3, KW: 2, stride: [1, 2, 1], padding: [0, 1, 1]}
workloads:
  model: {N: 4, C: 64, D: 32, H: 32, W: 32, O: 64, KD: 3, KH: 3, KW: 3, stride: 1, padding: 1, dtype: bfloat16}
