doc: A whole sort.
inputs: {x: "float[*B, N]"}
outputs: {y: "float[*B, N]", position: "int[*B, N]"}
forward: |
  position[*b, k] = argsort(x[*b, n] for n in N)[k]
  y[*b, k] = x[*b, position[*b, k]]
backward: [x]
