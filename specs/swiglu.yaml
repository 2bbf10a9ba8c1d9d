doc: The gate of a transformer's MLP. The first half of each row goes through SiLU, and multiplies the second.
inputs:
  x: float[*B, 2 * D]
outputs:
  y: float[*B, D]
forward: |
  y[*b, d] = x[*b, d] * sigmoid(x[*b, d]) * x[*b, D + d]
backward: [x]
workloads:
  llm: {B: [8192], D: 11008}
