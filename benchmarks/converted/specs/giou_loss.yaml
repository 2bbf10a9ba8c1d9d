doc: The generalised IoU loss of pairs of boxes, which are given by their corners.
inputs:
  box: float[N, 4]
  truth: float[N, 4]
params:
  eps: float = 1e-7
outputs:
  loss: float[]
forward: |
  def inner(n, k):
      return clamp(min(box[n, k + 2], truth[n, k + 2]) - max(box[n, k], truth[n, k]), 0, inf)

  def outer(n, k):
      return max(box[n, k + 2], truth[n, k + 2]) - min(box[n, k], truth[n, k])

  overlap[n: N] = inner(n, 0) * inner(n, 1)
  hull[n: N] = outer(n, 0) * outer(n, 1)
  area[n] = (box[n, 2] - box[n, 0]) * (box[n, 3] - box[n, 1])
  union[n] = area[n] + (truth[n, 2] - truth[n, 0]) * (truth[n, 3] - truth[n, 1]) - overlap[n]
  loss = sum(1 - overlap[n] / (union[n] + eps) + (hull[n] - union[n]) / (hull[n] + eps) for n in N)
backward: [box]
draw:
  box: uniform(0.1, 1)
  truth: uniform(0.1, 1)
tests:
  tiny: {N: 9}
workloads:
  model: {N: 268800}
