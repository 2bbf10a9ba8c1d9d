doc: A Fourier neural operator's complex product over channels, with weights for each mode.
inputs:
  x: float[B, C, M, 2]
  w: float[C, O, M, 2]
outputs:
  y: float[B, O, M, 2]
forward: |
  re[b, o, m] = sum(x[b, c, m, 0] * w[c, o, m, 0] - x[b, c, m, 1] * w[c, o, m, 1] for c in C)
  im[b, o, m] = sum(x[b, c, m, 0] * w[c, o, m, 1] + x[b, c, m, 1] * w[c, o, m, 0] for c in C)
  y[b, o, m, part] = re[b, o, m] if part == 0 else im[b, o, m]
backward: [x, w]
tests:
  tiny: {B: 2, C: 3, O: 4, M: 5}
workloads:
  model: {B: 20, C: 64, O: 64, M: 1152, dtype: float32}
