doc: A scaled tanh in place of a norm.
inputs:
  x: float[T, D]
  alpha: float[]
  gain: float[D]
  bias: float[D]
outputs:
  y: float[T, D]
forward: |
  y[t, d] = gain[d] * tanh(alpha * x[t, d]) + bias[d]
backward: [x, alpha, gain, bias]
tests:
  tiny: {T: 3, D: 5}
workloads:
  model: {T: 16384, D: 3072, dtype: bfloat16}
