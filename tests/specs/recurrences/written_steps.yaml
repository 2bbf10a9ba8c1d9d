doc: A written backward with a `for`.
inputs: {a: "float[B, T]", x: "float[B, T]"}
outputs: {h: "float[B, T]"}
forward: |
  for t in T:
      h[b, t] = a[b, t] * pad(h, 0)[b, t - 1] + x[b, t]
backward: |
  for t in reversed(T):
      d_x[b, t] = d_h[b, t] + pad(a, 0)[b, t + 1] * pad(d_x, 0)[b, t + 1]
  d_a[b, t] = d_x[b, t] * pad(h, 0)[b, t - 1]
draw: {a: "uniform(-1, 1)"}
