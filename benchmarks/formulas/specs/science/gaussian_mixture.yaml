doc: The log-density of a mixture with diagonal covariances, up to a constant.
inputs:
  x: float[N, D]
  mu: float[K, D]
  log_sigma: float[K, D]
outputs:
  y: float[N]
forward: |
  z[n, k] = -sum(((x[n, d] - mu[k, d]) * exp(-log_sigma[k, d])) ** 2 / 2 + log_sigma[k, d] for d in D)
  y[n] = logsumexp(z[n, k] for k in K)
backward: [mu, log_sigma]
draw:
  log_sigma: normal(0, 0.2)
tests:
  tiny: {N: 4, D: 3, K: 2}
workloads:
  model: {N: 32768, D: 39, K: 64, dtype: float32}
