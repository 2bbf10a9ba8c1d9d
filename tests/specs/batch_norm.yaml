doc: Batch normalisation, with optional inputs and a running mean that is updated in place.
inputs:
  x: float[N, C, L]
  w: float[C] = 1
  b: float[C] = 0
  rm: float[C]
outputs:
  y: float[N, C, L]
  nrm: dtype(rm)[C]
inplace:
  nrm: rm
forward: |
  m[c] = mean(x[n, c, l] for n in N for l in L)
  v[c] = mean((x[n, c, l] - m[c]) ** 2 for n in N for l in L)
  y[n, c, l] = (x[n, c, l] - m[c]) * rsqrt(v[c] + 1e-5) * w[c] + b[c]
  nrm[c] = 0.9 * rm[c] + 0.1 * detach(m[c])
backward: [x, w, b]
