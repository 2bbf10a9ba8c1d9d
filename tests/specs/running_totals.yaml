doc: Reductions over ranges that grow with the position, on zeros and ties.
inputs:
  x: float[B, L]
outputs:
  y: float[B, L]
  m: float[B, L]
  s: float[B, L]
  r: float[B, L]
forward: |
  y[b, i] = prod(x[b, j] for j in range(0, i + 1))
  m[b, i] = max(x[b, j] for j in range(0, i + 1))
  s[b, i] = logsumexp(x[b, j] for j in range(0, i + 1))
  r[b, i] = sum(x[b, j] for j in range(i + 1, L))
backward: [x]
draw:
  x: choice(0, 1, -1, 1.5, 0.5, 1, 1)
