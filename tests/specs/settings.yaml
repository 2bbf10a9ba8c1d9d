doc: An input of any dtype, a used spec, a written backward, and the keys that say how to compile.
use: [softmax]
inputs:
  x: float[R, D]
  tag: any[R, D]
params:
  reach: int[2] = 1
  gain: float = 2
outputs:
  y: float[R, D]
  moved: dtype(tag)[R, D]
forward: |
  p = softmax(x)
  y[r, d] = gain * p[r, d]
  moved[r, d] = pad(tag, False)[r + reach[0], d - reach[1]]
backward: |
  along[r] = sum(d_y[r, d] * p[r, d] for d in D)
  d_x[r, d] = y[r, d] * (d_y[r, d] - along[r])
static: [D, reach]
layouts:
  columns: {x: [D, R], tag: [D, R], y: [D, R]}
blocks:
  forward: {R: 2, warps: [2, 4]}
