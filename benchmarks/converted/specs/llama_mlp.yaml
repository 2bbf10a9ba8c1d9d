doc: A Llama's MLP.
inputs:
  x: float[*B, D]
  gate: float[H, D]
  up: float[H, D]
  down: float[D, H]
outputs:
  y: float[*B, D]
forward: |
  hidden[*b, h] = silu(sum(x[*b, d] * gate[h, d] for d in D)) * sum(x[*b, d] * up[h, d] for d in D)
  y[*b, d] = sum(hidden[*b, h] * down[d, h] for h in H)
backward: [x, gate, up, down]
draw:
  gate: normal(0, 0.02)
  up: normal(0, 0.02)
  down: normal(0, 0.02)
tests:
  tiny: {B: [2, 3], D: 8, H: 12}
workloads:
  model: {B: [4, 2048], D: 2048, H: 8192, dtype: bfloat16}
