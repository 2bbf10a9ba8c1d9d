doc: Solving the filter for k must not multiply an offset that is close to 64 bits.
inputs:
  x: float[K]
  h: int64[N]
outputs:
  y: float[N]
forward: |
  y[n] = sum(x[k] for k in K if (h[n] + 7 * k) % 101 == 0)
draw:
  h: integers(1000000000000000000, 2000000000000000000)
tests:
  big: {N: 10, K: 300}
