doc: The log-probability of each sequence's unmasked tokens.
inputs:
  x: float[B, T, V]
  token: int[B, T]
  mask: bool[B, T]
outputs:
  y: float[B]
forward: |
  z[b, t] = logsumexp(x[b, t, v] for v in V)
  y[b] = sum(pad(x, 0)[b, t, token[b, t]] - z[b, t] for t in T if mask[b, t])
backward: [x]
draw:
  token: integers(0, V)
tests:
  tiny: {B: 2, T: 3, V: 5}
workloads:
  model: {B: 8, T: 512, V: 32000, dtype: bfloat16}
