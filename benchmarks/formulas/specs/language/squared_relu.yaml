doc: The square of a ReLU, after a bias.
inputs:
  x: float[T, D]
  bias: float[D]
outputs:
  y: float[T, D]
forward: |
  y[t, d] = relu(x[t, d] + bias[d]) ** 2
backward: [x, bias]
tests:
  tiny: {T: 3, D: 4}
workloads:
  model: {T: 8192, D: 8192, dtype: bfloat16}
