doc: Linear attention whose matrix of a state decays by a gate for each key.
inputs: {q: "float[B, T, K]", k: "float[B, T, K]", v: "float[B, T, V]", g: "float[B, T, K]"}
outputs: {y: "float[B, T, V]"}
forward: |
  for t in T:
      S[b, t, c, e] = sigmoid(g[b, t, c]) * pad(S, 0)[b, t - 1, c, e] + k[b, t, c] * v[b, t, e]
      y[b, t, e] = sum(S[b, t, c, e] * q[b, t, c] for c in K)
backward: [q, k, v, g]
