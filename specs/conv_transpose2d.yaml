doc: Transposed 2-D convolution with stride, padding and a bias.
inputs:
  x: float[N, C, H, W]
  weight: float[C, O, KH, KW]
  bias: float[O]
params:
  stride: int[2] = 1
  padding: int[2] = 0
require:
  - min(stride[0], stride[1]) >= 1
  - min(padding[0], padding[1]) >= 0
  - min(OH, OW) >= 1
sizes:
  OH: (H - 1) * stride[0] - 2 * padding[0] + KH
  OW: (W - 1) * stride[1] - 2 * padding[1] + KW
outputs:
  y: float[N, O, OH, OW]
forward: |
  y[n, o, oh, ow] = bias[o] + sum(
      pad(x, 0)[n, c, (oh + padding[0] - kh) // stride[0], (ow + padding[1] - kw) // stride[1]] * weight[c, o, kh, kw]
      for c in C for kh in KH for kw in KW
      if (oh + padding[0] - kh) % stride[0] == 0 and (ow + padding[1] - kw) % stride[1] == 0
  )
backward: [x, weight, bias]
tests:
  tiny: {N: 2, C: 2, H: 3, W: 4, O: 3, KH: 4, KW: 3, stride: [2, 3], padding: [1, 0]}
workloads:
  model: {N: 32, C: 256, H: 32, W: 32, O: 128, KH: 4, KW: 4, stride: 2, padding: 1, dtype: bfloat16}
