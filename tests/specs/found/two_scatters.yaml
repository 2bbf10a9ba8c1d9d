doc: The test of whether a gradient arrived at one scatter was once used for the next, which has other indices.
inputs:
  x: float[A]
  w: float[B]
outputs:
  t: float[A]
  y: float[A]
forward: |
  t[a: A] = 0.0
  for a in A:
      t[a // 2] += x[a] * x[a]
  for b in B:
      t[b + 1] += w[b] * w[b]
  y[a] = 2 * x[a]
backward: [x, w]
tests:
  uneven: {A: 5, B: 3}
