doc: The dot products of each sample's embeddings.
inputs:
  x: float[B, F, D]
outputs:
  y: float[B, F, F]
forward: |
  y[b, i, j] = sum(x[b, i, d] * x[b, j, d] for d in D)
backward: [x]
tests:
  tiny: {B: 2, F: 3, D: 4}
workloads:
  model: {B: 16384, F: 27, D: 128, dtype: bfloat16}
