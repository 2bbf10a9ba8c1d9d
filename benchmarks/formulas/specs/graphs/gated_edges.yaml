doc: GatedGCN's update of the edges, and each node's mean of its neighbours under the edges' gates.
inputs:
  query: float[N, D]
  key: float[N, D]
  value: float[N, D]
  edge: float[E, D]
  source: int[E]
  target: int[E]
outputs:
  y: float[N, D]
  updated: float[E, D]
forward: |
  updated[e, d] = edge[e, d] + pad(query, 0)[target[e], d] + pad(key, 0)[source[e], d]
  total[n: N, d: D] = 0
  weight[n: N, d: D] = 0
  for e in E:
      for d in D:
          total[target[e], d] += sigmoid(updated[e, d]) * pad(value, 0)[source[e], d]
          weight[target[e], d] += sigmoid(updated[e, d])
  y[n, d] = total[n, d] / (weight[n, d] + 1e-6)
backward: [query, key, value, edge]
draw:
  source: integers(0, N)
  target: integers(0, N)
tests:
  tiny: {N: 4, E: 13, D: 3}
workloads:
  model: {N: 61000, E: 490000, D: 108, dtype: float32}
