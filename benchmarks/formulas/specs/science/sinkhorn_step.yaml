doc: Updates both potentials of an entropic transport.
inputs:
  cost: float[N, M]
  g: float[M]
outputs:
  f: float[N]
  h: float[M]
forward: |
  f[n] = -logsumexp(g[m] - cost[n, m] for m in M)
  h[m] = -logsumexp(f[n] - cost[n, m] for n in N)
backward: [cost, g]
tests:
  tiny: {N: 3, M: 4}
workloads:
  model: {N: 4096, M: 4096, dtype: float32}
