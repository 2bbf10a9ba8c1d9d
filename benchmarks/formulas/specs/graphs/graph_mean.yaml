doc: The mean of each graph's nodes.
inputs:
  x: float[N, D]
  graph: int[N]
params:
  graphs: int
outputs:
  y: float[graphs, D]
forward: |
  total[g: graphs, d: D] = 0
  count[g: graphs] = 0
  for n in N:
      count[graph[n]] += 1
      for d in D:
          total[graph[n], d] += x[n, d]
  y[g, d] = total[g, d] / max(count[g], 1)
backward: [x]
draw:
  graph: integers(0, graphs)
tests:
  tiny: {N: 7, D: 2, graphs: 3}
workloads:
  model: {N: 200000, D: 300, graphs: 4096, dtype: float32}
