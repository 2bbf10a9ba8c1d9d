doc: A video decoder's layer, which doubles each frame and repeats the first one before a 3-D convolution.
inputs:
  x: float[B, C, T, H, W]
  w: float[O, C, 3, 3, 3]
  bias: float[O]
outputs:
  y: float[B, O, T, 2 * H, 2 * W]
forward: |
  up[b, c, t, i: 2 * H, j: 2 * W] = x[b, c, t, i // 2, j // 2]
  y[b, o, t, i, j] = bias[o] + sum(pad(up, 0)[b, c, max(t + a - 2, 0), i + r - 1, j + s - 1] * w[o, c, a, r, s] for c in C for a in 3 for r in 3 for s in 3)
backward: [x, w, bias]
tests:
  tiny: {B: 1, C: 3, O: 2, T: 3, H: 2, W: 3}
workloads:
  model: {B: 1, C: 256, O: 256, T: 9, H: 64, W: 64, dtype: bfloat16}
