# With row_scale.tuned.json, this stands for the files that users keep. Neither may be changed to make a test pass.
# The card and the times there are made up, and the schedules are ones that no default would be.
doc: Rows, scaled to unit length.
inputs:
  x: float[*B, D]
  weight: float[D] = 1
params:
  gain: float = 1
  shift: int[2] = 0
  sign: plus | minus
outputs:
  y: float[*B, D]
  total: float[*B]
forward: |
  total[*b] = sum(x[*b, d] ** 2 for d in D) + shift[0] - shift[1]
  y[*b, d] = (gain if sign == "plus" else -gain) * x[*b, d] * weight[d] * rsqrt(total[*b])
backward: [x]
workloads:
  small: {B: [512], D: 256}
