doc: Rows past the band are read by no term, and the gradient of the scores is a sum of two masked parts.
inputs:
  x: float[A, C]
  w: float[B, C]
  v: float[B, E]
outputs:
  y: float[A, E]
forward: |
  s[i, j] = sum(x[i, c] * w[j, c] for c in C)
  sees[i: A, j: B] = abs(i - j) < 3
  z[i] = max((s[i, j] for j in B if sees[i, j]), default=0)
  total[i] = sum((exp(s[i, j] - z[i]) for j in B if sees[i, j]), default=1) + exp(0.75 - z[i])
  y[i, e] = sum(exp(s[i, j] - z[i]) / total[i] * v[j, e] for j in B if sees[i, j])
backward: [x, w, v]
tests:
  t: {A: 16, B: 33, C: 32, E: 24, dtype: bfloat16}
