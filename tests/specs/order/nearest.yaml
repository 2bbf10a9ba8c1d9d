doc: The nearest valid points to each query.
inputs: {query: "float[Q, D]", point: "float[N, D]", valid: "bool[N]"}
params: {count: int = 3}
require: [0 <= count <= N]
outputs: {neighbour: "int[Q, count]"}
forward: |
  distance[q, n] = sum((query[q, d] - point[n, d]) ** 2 for d in D)
  neighbour[q, k] = argsort((distance[q, n] for n in N if valid[n]), default=-1)[k]
