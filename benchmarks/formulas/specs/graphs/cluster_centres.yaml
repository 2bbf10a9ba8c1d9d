doc: The mean of the points in each cluster, as a codebook's update takes it.
inputs:
  x: float[N, D]
  cluster: int[N]
params:
  clusters: int
outputs:
  y: float[clusters, D]
forward: |
  y[k, d] = mean((x[n, d] for n in N if cluster[n] == k), default=0)
backward: [x]
draw:
  cluster: integers(0, clusters)
tests:
  tiny: {N: 7, D: 2, clusters: 3}
workloads:
  model: {N: 131072, D: 256, clusters: 8192, dtype: float32}
