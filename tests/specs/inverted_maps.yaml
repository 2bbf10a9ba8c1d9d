doc: Reads whose gradients are gathers by a wrap, by pieces, by digits and by a window, and a scatter that is one too.
inputs:
  x: float[N]
  w: float[3]
params:
  p: int = 2
  step: int = -2
require: [0 < p < N]
sizes:
  M: N - p + 1
outputs:
  padded: float[N + 2 * p]
  columns: float[p * M]
  pooled: float[p]
  nested: float[p]
  spread: float[2 * N]
  stretched: float[2 * N]
  scaled: float[3, N, 2 * p + 1]
forward: |
  at[i: N + 2 * p] = abs(i - p) if i - p < N else 2 * N - 2 - (i - p)
  padded[i] = x[at[i]] * x[(i - p) % N]
  columns[i] = x[i % M + i // M] + sum(pad(x, 0)[N + i * step + k] for k in p)
  pooled[i] = mean(x[k] for k in range(floor(i * N / p), ceil((i + 1) * N / p)))
  nested[i] = sum(x[min(k, 1)] * x[j] for k in range(i + 1) for j in range(k))
  t[k, i] = x[i] * w[k]
  spread[m] = 1
  for i in N:
      for k in 3:
          spread[2 * i + k - 1] += x[i] * w[k]
  stretched[m] = sum(pad(x, 0)[(m - k) // 2] * w[k] for k in 3 if (m - k) % 2 == 0)
  scaled[k, i, j] = exp(t[k, i] - w[k]) * j
backward: [x, w]
