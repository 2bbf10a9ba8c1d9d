doc: "DGCNN's layer: the largest feature over a point's edges."
inputs:
  x: float[B, N, C]
  near: int[B, N, K]
  w1: float[O, C]
  w2: float[O, C]
outputs:
  y: float[B, N, O]
forward: |
  h[b, n, k, o] = sum(w1[o, c] * (pad(x, 0)[b, near[b, n, k], c] - x[b, n, c]) + w2[o, c] * x[b, n, c] for c in C)
  y[b, n, o] = max(relu(h[b, n, k, o]) for k in K)
backward: [x, w1, w2]
draw:
  near: integers(0, N)
tests:
  tiny: {B: 2, N: 7, C: 8, K: 3, O: 9}
workloads:
  model: {B: 32, N: 2048, C: 128, K: 20, O: 256, dtype: float32}
