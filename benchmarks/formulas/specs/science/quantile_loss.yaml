doc: QR-DQN's Huber loss between every predicted quantile and every target.
inputs:
  x: float[B, N]
  target: float[B, M]
outputs:
  loss: float[B]
forward: |
  error[b, n, m] = target[b, m] - x[b, n]
  huber[b, n, m] = error[b, n, m] ** 2 / 2 if abs(error[b, n, m]) < 1 else abs(error[b, n, m]) - 0.5
  loss[b] = sum(abs((n + 0.5) / N - (1 if error[b, n, m] < 0 else 0)) * huber[b, n, m] for n in N for m in M) / M
backward: [x]
tests:
  tiny: {B: 2, N: 4, M: 5}
workloads:
  model: {B: 1024, N: 200, M: 200, dtype: float32}
