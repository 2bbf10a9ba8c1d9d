doc: The lower median of each column.
inputs: {x: "float[N, D]"}
require: [N >= 1]
outputs: {y: "float[D]"}
forward: |
  y[d] = x[argsort(x[n, d] for n in N)[(N - 1) // 2], d]
backward: [x]
