doc: A softmax over the edges into each node.
inputs:
  score: float[E, H]
  target: int[E]
params:
  nodes: int
outputs:
  y: float[E, H]
forward: |
  total[n: nodes, h: H] = 0
  for e in E:
      for h in H:
          total[target[e], h] += exp(score[e, h])
  y[e, h] = exp(score[e, h]) / pad(total, 1)[target[e], h]
backward: [score]
draw:
  target: integers(0, nodes)
tests:
  tiny: {E: 7, H: 2, nodes: 3}
workloads:
  model: {E: 1166243, H: 8, nodes: 169343, dtype: float32}
