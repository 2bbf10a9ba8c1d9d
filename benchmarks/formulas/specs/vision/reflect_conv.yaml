doc: A 3 x 3 convolution with reflected padding.
inputs:
  x: float[B, C, H, W]
  w: float[O, C, 3, 3]
require: [H >= 2, W >= 2]
outputs:
  y: float[B, O, H, W]
forward: |
  def reflect(i, n):
      return n - 1 - abs(n - 1 - abs(i))
  y[b, o, i, j] = sum(x[b, c, reflect(i + r - 1, H), reflect(j + s - 1, W)] * w[o, c, r, s] for c in C for r in 3 for s in 3)
backward: [x, w]
tests:
  tiny: {B: 2, C: 2, O: 3, H: 3, W: 4}
workloads:
  model: {B: 16, C: 256, O: 256, H: 64, W: 64, dtype: bfloat16}
