doc: The delta rule, whose state is a matrix.
inputs: {q: "float[B, T, K]", k: "float[B, T, K]", v: "float[B, T, V]", beta: "float[B, T]"}
outputs: {y: "float[B, T, V]"}
forward: |
  for t in T:
      old[b, t, e] = sum(pad(S, 0)[b, t - 1, c, e] * k[b, t, c] for c in K)
      S[b, t, c, e] = pad(S, 0)[b, t - 1, c, e] + beta[b, t] / K * k[b, t, c] * (v[b, t, e] - old[b, t, e])
  y[b, t, e] = sum(S[b, t, c, e] * q[b, t, c] for c in K)
backward: [q, k, v, beta]
draw: {beta: "uniform(0, 1)", k: "uniform(-1, 1)"}
