doc: The sigmoid focal loss, with soft targets.
inputs:
  x: float[N, C]
  target: float[N, C]
params:
  alpha: float = 0.25
  gamma: float = 2
outputs:
  loss: float[]
forward: |
  def focal(z, t):
      miss = t + sigmoid(z) * (1 - 2 * t)
      return (alpha * t + (1 - alpha) * (1 - t)) * miss ** gamma * (softplus(z) - t * z)

  loss = mean(focal(x[n, c], target[n, c]) for n in N for c in C)
backward: [x]
draw:
  target: uniform(0, 1)
tests:
  tiny: {N: 5, C: 3}
workloads:
  model: {N: 400000, C: 80, dtype: bfloat16}
