doc: The largest message into each node, or 0 where none arrives.
inputs:
  message: float[E, D]
  target: int[E]
params:
  nodes: int
outputs:
  y: float[nodes, D]
forward: |
  y[n, d] = max((message[e, d] for e in E if target[e] == n), default=0)
backward: [message]
draw:
  message: normal(8, 1)  # PyTorch takes a maximum of exactly 0 for a tie with the 0 that it starts from
  target: integers(0, nodes)
tests:
  tiny: {E: 7, D: 2, nodes: 3}
workloads:
  model: {E: 1166243, D: 64, nodes: 169343, dtype: float32}
