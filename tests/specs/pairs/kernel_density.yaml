doc: The log of a Gaussian kernel density estimate at each point.
inputs:
  x: float[N, D]
  samples: float[M, D]
params:
  bandwidth: float = 2
require: [bandwidth > 0]
outputs:
  log_density: wide[N]
forward: |
  distance[i, j] = sum((x[i, d] - samples[j, d]) ** 2 for d in D)
  kernels[i] = logsumexp(-distance[i, j] / (2 * bandwidth ** 2) for j in M)
  log_density[i] = kernels[i] - log(M) - D / 2 * log(2 * pi * bandwidth ** 2)
backward: [x, samples]
tests:
  small: {N: 37, M: 45, D: 16}
  tiles: {N: 200, M: 300, D: 40, dtype: bfloat16}
