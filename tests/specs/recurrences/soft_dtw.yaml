doc: Soft dynamic time warping, a recurrence over two axes.
inputs: {cost: "float[B, N, M]"}
params: {gamma: float = 1.0}
require: [N >= 1, M >= 1]
outputs: {distance: "float[B]"}
forward: |
  def softmin(a, b, c):
      least = detach(min(a, min(b, c)))
      return least - gamma * log(exp((least - a) / gamma) + exp((least - b) / gamma) + exp((least - c) / gamma))

  for i in N:
      for j in M:
          r[b, i, j] = cost[b, i, j] + (
              0 if i == 0 and j == 0
              else softmin(pad(r, inf)[b, i - 1, j], pad(r, inf)[b, i, j - 1], pad(r, inf)[b, i - 1, j - 1])
          )
  distance[b] = r[b, N - 1, M - 1]
backward: [cost]
