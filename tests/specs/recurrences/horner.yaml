doc: A polynomial by Horner's rule, from its last coefficient.
inputs: {x: "float[*B]", c: "float[K]"}
outputs: {y: "float[*B]"}
forward: |
  for k in reversed(K):
      p[k, *b] = pad(p, 0)[k + 1, *b] * x[*b] + c[k]
  y[*b] = pad(p, 0)[0, *b]
backward: [x, c]
draw: {x: "uniform(-1, 1)"}
