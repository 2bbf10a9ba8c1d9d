doc: Each frame's first true box, or zeros if it has none, and its number of boxes.
inputs:
  truth: float[B, G, 4]
  mask: float[B, G]
outputs:
  box: float[B, 4]
  count: float[B]
forward: |
  first[b] = min((g for g in G if mask[b, g] >= 0.5), default=-1)
  box[b, k] = pad(truth, 0)[b, first[b], k]
  count[b] = sum(1.0 if mask[b, g] >= 0.5 else 0.0 for g in G)
draw:
  mask: choice(0, 1)
