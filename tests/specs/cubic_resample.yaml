doc: Cubic resampling, with exact fractions and clamped taps.
inputs:
  x: float[N, W]
params:
  O: int
require:
  - min(O, W) >= 1
outputs:
  y: float[N, O]
forward: |
  def kern(t):
      a = abs(t)
      if a <= 1:
          return (1.25 * a - 2.25) * a * a + 1
      return ((-0.75 * a + 3.75) * a - 6) * a + 3
  def src(o):
      return (2 * o + 1) * W / (2 * O) - 1 / 2
  y[n, o] = sum(x[n, clamp(floor(src(o)) + t - 1, 0, W - 1)] * kern(src(o) - floor(src(o)) - t + 1) for t in 4)
backward: [x]
