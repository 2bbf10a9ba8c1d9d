doc: A pixel shuffle, a transpose, a flip and a roll, whose gradients are all gathers.
inputs:
  x: float[2 * C, W]
params:
  by: int = 2
require:
  - W >= 1
outputs:
  shuffled: float[C, 2 * W]
  turned: float[W, 2 * C]
  rolled: float[2 * C, W]
forward: |
  shuffled[c, j] = x[2 * c + j % 2, j // 2]
  turned[w, c] = x[c, W - 1 - w]
  rolled[c, w] = x[c, (w + by) % W]
backward: [x]
