doc: The gate of a transformer's MLP, on two projections that are separate tensors.
inputs:
  gate: float[*B, D]
  up: float[*B, D]
outputs:
  y: float[*B, D]
forward: |
  y[*b, d] = silu(gate[*b, d]) * up[*b, d]
backward: [gate, up]
workloads:
  llama: {B: [4, 2048], D: 8192, dtype: bfloat16}
