doc: A max over what a row's sum scales. Its gradient finds the winner only if both passes compute the same bits.
inputs:
  x: float[R, D]
  w: float[R]
outputs:
  y: float[R]
forward: |
  total[r] = sum(x[r, d] for d in D)
  y[r] = max(x[r, d] * total[r] * w[r // 3] for d in D)
backward: [x]
tests:
  long_rows: {R: 9, D: 70}
