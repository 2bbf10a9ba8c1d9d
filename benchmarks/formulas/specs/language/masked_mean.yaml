doc: The mean of each sentence's unmasked tokens.
inputs:
  x: float[B, T, D]
  mask: bool[B, T]
outputs:
  y: float[B, D]
forward: |
  count[b] = sum(1 for t in T if mask[b, t])
  y[b, d] = sum(x[b, t, d] for t in T if mask[b, t]) / max(count[b], 1)
backward: [x]
tests:
  tiny: {B: 2, T: 5, D: 3}
workloads:
  model: {B: 128, T: 512, D: 768, dtype: bfloat16}
