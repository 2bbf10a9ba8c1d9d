doc: Reads a map at points given in pixels.
inputs:
  x: float[N, C, H, W]
  at: float[N, P, 2]
outputs:
  y: float[N, C, P]
forward: |
  def tent(p, k):
      return 1 - abs(p - floor(p) - k)
  y[n, c, p] = sum(
      pad(x, 0)[n, c, int(floor(at[n, p, 1])) + i, int(floor(at[n, p, 0])) + j]
      * tent(at[n, p, 1], i) * tent(at[n, p, 0], j)
      for i in 2 for j in 2
  )
backward: [x]
draw:
  at: uniform(-1, H)
tests:
  tiny: {N: 2, C: 2, H: 5, W: 3, P: 4}
workloads:
  model: {N: 16, C: 64, H: 129, W: 129, P: 16384, dtype: float32}
