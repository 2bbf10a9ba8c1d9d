doc: Non-maximum suppression. The boxes' numbers by falling score, and whether each of those is kept.
inputs:
  boxes: float[*B, N, 4]
  scores: float[*B, N]
params:
  threshold: float = 0.5
outputs:
  order: int[*B, N]
  keep: bool[*B, N]
forward: |
  order[*b, k] = argsort((scores[*b, n] for n in N), descending=True)[k]
  box[*b, k, c] = boxes[*b, order[*b, k], c]
  area[*b, k] = (box[*b, k, 2] - box[*b, k, 0]) * (box[*b, k, 3] - box[*b, k, 1])

  def overlap(b, i, j):
      width = max(min(box[*b, i, 2], box[*b, j, 2]) - max(box[*b, i, 0], box[*b, j, 0]), 0)
      height = max(min(box[*b, i, 3], box[*b, j, 3]) - max(box[*b, i, 1], box[*b, j, 1]), 0)
      return width * height / (area[*b, i] + area[*b, j] - width * height)

  for k in N:
      keep[*b, k] = not any(keep[*b, j] and overlap(b, j, k) > threshold for j in range(0, k))
draw:
  boxes: uniform(0, 1)  # a quarter have their corners in order, and those crowd one square
  scores: choice(0.1, 0.3, 0.5, 0.7, 0.9)
tests:
  crowded: {B: [2], N: 130, threshold: 0.1}
workloads:
  detector: {B: 32, N: 1000}
