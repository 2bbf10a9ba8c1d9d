doc: The first two projections of a transformer's MLP, with their gate.
use: [linear, silu_gate]
inputs:
  x: float[*B, K]
  gate_weight: float[N, K]
  up_weight: float[N, K]
outputs:
  y: float[*B, N]
forward: |
  gate = linear(x, gate_weight)
  up = linear(x, up_weight)
  y = silu_gate(gate, up)
backward: [x, gate_weight, up_weight]
workloads:
  llama: {B: [4, 2048], K: 2048, N: 8192, dtype: bfloat16}
