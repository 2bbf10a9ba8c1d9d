doc: The median of each window.
inputs: {x: "float[B, T]"}
outputs: {y: "float[B, T]"}
forward: |
  y[b, t] = pad(x, 0)[b, t - 2 + argsort(pad(x, 0)[b, t - 2 + k] for k in 5)[2]]
backward: [x]
