doc: Filtered reductions with defaults, on ties, NaN and infinities.
inputs:
  x: float[R, D]
  m: bool[R, D]
  k: int[R, D]
outputs:
  a: int[R]
  b: int[D]
  c: int[R]
  an: bool[R]
  al: bool[D]
  v: float[R]
forward: |
  a[r] = argmin((x[r, d] for d in D if m[r, d] and d < r), default=-1)
  b[d] = argmax((k[r, d] for r in R if m[r, d]), default=d)
  c[r] = min((k[r, d] for d in D if d < r), default=3)
  an[r] = any(m[r, d] and k[r, d] > 7 for d in D if d < r)
  al[d] = all(m[r, d] for r in R if r < d)
  v[r] = max((x[r, d] for d in D if d < r), default=0.5)
draw:
  x: choice(0, 1, 2, nan, -inf, inf, 3, 3, 3, 4, 5, 6, 7)
