doc: A bilinear score of each pair of entities under each relation.
inputs:
  head: float[B, I]
  tail: float[B, J]
  w: float[R, I, J]
outputs:
  y: float[B, R]
forward: |
  y[b, r] = sum(head[b, i] * w[r, i, j] * tail[b, j] for i in I for j in J)
backward: [head, tail, w]
tests:
  tiny: {B: 3, I: 4, J: 2, R: 5}
workloads:
  model: {B: 4096, I: 128, J: 128, R: 48, dtype: bfloat16}
