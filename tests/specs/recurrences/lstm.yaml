doc: A long short-term memory, whose four gates come from one product.
inputs: {x: "float[B, T, 4, H]", w: "float[4, H, H]", first: "float[B, H] = 0"}
outputs: {h: "float[B, T, H]"}
forward: |
  for t in T:
      old[b, t, j] = h[b, t - 1, j] if t > 0 else first[b, j]
      z[b, t, g, i] = x[b, t, g, i] + sum(w[g, i, j] * old[b, t, j] for j in H) / H
      c[b, t, i] = sigmoid(z[b, t, 0, i]) * pad(c, 0)[b, t - 1, i] + sigmoid(z[b, t, 1, i]) * tanh(z[b, t, 2, i])
      h[b, t, i] = sigmoid(z[b, t, 3, i]) * tanh(c[b, t, i])
backward: [x, w, first]
