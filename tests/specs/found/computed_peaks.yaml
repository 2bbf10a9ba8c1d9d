doc: Maxima of library functions, whose gradients compute each element again and must get the same bits.
inputs:
  x: float[B, N]
outputs:
  soft: float[B]
  bell: float[B]
  wave: float[B]
  power: float[B]
forward: |
  soft[b] = max(softplus(-x[b, n]) for n in N)
  bell[b] = min(erf(x[b, n]) + tanh(x[b, n]) + log2(x[b, n]) for n in N)
  wave[b] = max(atan(x[b, n]) + sin(x[b, n]) + expm1(x[b, n]) for n in N)
  power[b] = max(x[b, n] ** x[b, n] + sigmoid(x[b, n]) for n in N)
require: [N >= 1]
backward: [x]
draw:
  x: uniform(0.1, 2)
tests:
  rows: {B: 24, N: 8}
