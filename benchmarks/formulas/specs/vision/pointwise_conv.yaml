doc: A convolution of one tap, with a bias and a hard swish.
inputs:
  x: float[N, C, H, W]
  k: float[O, C]
  bias: float[O]
outputs:
  y: float[N, O, H, W]
forward: |
  z[n, o, h, w] = bias[o] + sum(x[n, c, h, w] * k[o, c] for c in C)
  y[n, o, h, w] = z[n, o, h, w] * min(max(z[n, o, h, w] + 3, 0), 6) / 6
backward: [x, k, bias]
draw:
  k: normal(0, 0.1)
tests:
  tiny: {N: 2, C: 3, H: 2, W: 3, O: 4}
workloads:
  model: {N: 128, C: 96, H: 28, W: 28, O: 384, dtype: bfloat16}
