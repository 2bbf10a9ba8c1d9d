doc: A recurrent cell with a matrix of weights.
inputs: {x: "float[B, T, H]", w: "float[H, H]"}
outputs: {h: "float[B, T, H]"}
forward: |
  for t in T:
      h[b, t, i] = tanh(x[b, t, i] + sum(w[i, j] * pad(h, 0)[b, t - 1, j] for j in H) / H)
backward: [x, w]
