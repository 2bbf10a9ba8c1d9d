doc: Terms that a filter or the end of an axis leaves out add nothing, even where they are infinite or NaN.
inputs:
  x: float[R, D]
  gain: float[R]
  taps: float[3]
  signed: float[R, D]
outputs:
  scaled: float[R]
  filtered: float[R, D]
  roots: float[R]
forward: |
  scaled[r] = sum(x[r, d] * gain[r] for d in D)
  filtered[r, d] = sum(x[r, d - k] * taps[k] for k in 3 if k <= d)
  root[r, d] = sqrt(signed[r, d]) * x[r, d]
  roots[r] = sum(root[r, d] for d in D if signed[r, d] > 0)
backward: [signed]
draw:
  x: uniform(1, 2)
  gain: choice(inf, 1)
  taps: choice(inf, 1)
