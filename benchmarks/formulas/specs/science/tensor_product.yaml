doc: The messages of an equivariant network, summed at each node.
inputs:
  x: float[N, U, I]
  sh: float[E, J]
  radial: float[E, U]
  cg: float[I, J, K]
  src: int[E]
  dst: int[E]
outputs:
  y: float[N, U, K]
forward: |
  msg[e, u, k] = radial[e, u] * sum(cg[i, j, k] * pad(x, 0)[src[e], u, i] * sh[e, j] for i in I for j in J)
  y[n, u, k] = 0
  for e in E:
      for u in U:
          for k in K:
              y[dst[e], u, k] += msg[e, u, k]
backward: [x, sh, radial]
draw:
  src: integers(0, N)
  dst: integers(0, N)
tests:
  tiny: {N: 5, E: 11, U: 4, I: 4, J: 3, K: 5}
workloads:
  model: {N: 10000, E: 300000, U: 128, I: 9, J: 9, K: 9, dtype: bfloat16}
