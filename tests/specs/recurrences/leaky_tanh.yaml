doc: A nonlinear recurrence, element by element, with its last state as a second output.
inputs: {x: "float[B, T, D]", u: "float[D]", first: "float[B, D]"}
outputs: {h: "float[B, T, D]", last: "float[B, D]"}
forward: |
  for t in T:
      h[b, t, d] = tanh(u[d] * (h[b, t - 1, d] if t > 0 else first[b, d]) + x[b, t, d])
  last[b, d] = h[b, T - 1, d] if T > 0 else first[b, d]
backward: [x, u, first]
draw: {u: "uniform(-1, 1)"}
