doc: The weighted mean and deviation over time.
inputs:
  x: float[N, C, T]
  score: float[N, C, T]
outputs:
  middle: float[N, C]
  spread: float[N, C]
forward: |
  z[n, c] = logsumexp(score[n, c, t] for t in T)
  w[n, c, t] = exp(score[n, c, t] - z[n, c])
  middle[n, c] = sum(w[n, c, t] * x[n, c, t] for t in T)
  spread[n, c] = sqrt(sum(w[n, c, t] * (x[n, c, t] - middle[n, c]) ** 2 for t in T) + 1e-5)
backward: [x, score]
tests:
  tiny: {N: 2, C: 3, T: 5}
workloads:
  model: {N: 64, C: 1536, T: 300, dtype: bfloat16}
