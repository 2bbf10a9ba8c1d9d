doc: Two calls of a spec with a recurrence.
use: [linear_recurrence]
inputs: {a: "float[N, L, C]", x: "float[N, L, C]"}
outputs: {y: "float[N, L, C]"}
forward: |
  g[n, l, c] = sigmoid(a[n, l, c])
  h = linear_recurrence(g, x)
  y = linear_recurrence(g, h)
backward: [a, x]
