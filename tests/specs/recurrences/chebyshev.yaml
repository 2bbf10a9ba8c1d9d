doc: Chebyshev polynomials, whose first two steps are picked by selects.
inputs: {x: "float[N]"}
params: {degree: int = 5}
require: [degree >= 0]
outputs: {y: "float[N, degree + 1]"}
forward: |
  for k in degree + 1:
      y[n, k] = 1 if k == 0 else x[n] if k == 1 else 2 * x[n] * y[n, k - 1] - y[n, k - 2]
backward: [x]
draw: {x: "uniform(-0.4, 0.4)"}
