doc: Reads each four numbers as two corners of a box, and puts the lower corner first.
inputs:
  corners: float[B, 4 * P]
outputs:
  boxes: float[B, P, 4]
forward: |
  given[b, p: P, k: 4] = corners[b, 4 * p + k]
  low[b, p, k: 2] = min(given[b, p, k], given[b, p, k + 2])
  high[b, p, k: 2] = max(given[b, p, k], given[b, p, k + 2])
  boxes[b, p, k] = low[b, p, k] if k < 2 else high[b, p, k - 2]
backward: [corners]
