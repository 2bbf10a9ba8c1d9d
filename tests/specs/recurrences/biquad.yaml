doc: A filter of second order.
inputs: {x: "float[B, T]", a: "float[2]", c: "float[3]"}
outputs: {y: "float[B, T]"}
forward: |
  for t in T:
      y[b, t] = sum(c[k] * pad(x, 0)[b, t - k] for k in 3) - a[0] * pad(y, 0)[b, t - 1] - a[1] * pad(y, 0)[b, t - 2]
backward: [x, a, c]
draw: {a: "uniform(-0.4, 0.4)"}
