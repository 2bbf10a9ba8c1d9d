doc: A layer of xDeepFM, a linear map of the products of each hidden field with each input field.
inputs:
  hidden: float[B, H, D]
  x: float[B, M, D]
  w: float[O, H, M]
outputs:
  y: float[B, O, D]
  pooled: float[B, O]
forward: |
  y[b, o, d] = sum(w[o, h, m] * hidden[b, h, d] * x[b, m, d] for h in H for m in M)
  pooled[b, o] = sum(y[b, o, d] for d in D)
backward: [hidden, x, w]
draw:
  w: normal(0, 0.01)
tests:
  tiny: {B: 2, H: 3, M: 4, D: 5, O: 3}
workloads:
  model: {B: 4096, H: 200, M: 39, D: 10, O: 200, dtype: bfloat16}
