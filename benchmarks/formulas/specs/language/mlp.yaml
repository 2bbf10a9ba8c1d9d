doc: Two linear layers with a GELU between them.
inputs:
  x: float[T, D]
  w1: float[H, D]
  b1: float[H]
  w2: float[D, H]
outputs:
  y: float[T, D]
forward: |
  hidden[t, h] = gelu(b1[h] + sum(x[t, d] * w1[h, d] for d in D))
  y[t, d] = sum(hidden[t, h] * w2[d, h] for h in H)
backward: [x, w1, b1, w2]
draw:
  w1: normal(0, 0.03)
tests:
  tiny: {T: 3, D: 4, H: 5}
workloads:
  model: {T: 8192, D: 768, H: 3072, dtype: bfloat16}
