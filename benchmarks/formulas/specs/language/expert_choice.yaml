doc: A layer of experts, each of which has chosen its own tokens.
inputs:
  x: float[T, D]
  token: int[E, C]
  gate: float[E, C]
  w1: float[E, D, F]
  w2: float[E, F, D]
outputs:
  y: float[T, D]
forward: |
  h[e, c, f] = gelu(sum(pad(x, 0)[token[e, c], d] * w1[e, d, f] for d in D))
  o[e, c, d] = sum(h[e, c, f] * w2[e, f, d] for f in F)
  y[t, d] = 0
  for e in E:
      for c in C:
          for d in D:
              y[token[e, c], d] += gate[e, c] * o[e, c, d]
backward: [x, gate, w1, w2]
draw:
  token: integers(0, T)
tests:
  tiny: {T: 11, D: 16, E: 3, C: 5, F: 24}
workloads:
  model: {T: 16384, D: 1024, E: 32, C: 1024, F: 4096, dtype: bfloat16}
