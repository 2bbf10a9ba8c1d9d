doc: A 1-D transposed convolution, written as a gather with a filter.
inputs:
  x: float[N, C, L]
  w: float[C, O, K]
params:
  s: int = 2
  p: int = 1
sizes:
  M: (L - 1) * s + K - 2 * p
require:
  - s >= 1
  - M >= 0
static: [s, p, K]
outputs:
  y: float[N, O, M]
forward: |
  y[n, o, m] = sum(pad(x, 0)[n, c, (m + p - k) // s] * w[c, o, k] for c in C for k in K if (m + p - k) % s == 0)
backward: [x, w]
