doc: Splitting d by 3 gives a ninth value, whose place in y is the next group's first.
inputs:
  x: float[G, 8, K]
  gain: float[3]
outputs:
  y: float[G * 8]
forward: |
  s[g, d] = sum(x[g, d, k] * gain[d // 3] for k in K)
  y[c] = s[c // 8, c % 8]
tests:
  ragged: {G: 300, K: 5}
