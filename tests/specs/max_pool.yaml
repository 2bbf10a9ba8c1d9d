doc: Overlapping max pooling on inputs full of ties, which go to the first or are shared.
inputs:
  x: float[N, H, W]
sizes:
  OH: (H + 1) // 2
outputs:
  first: float[N, OH]
  shared: float[N, OH, W]
forward: |
  first[n, i] = max((pad(x, -inf)[n, 2 * i + a - 1, w] for a in 3 for w in W), ties="first")
  shared[n, i, w] = max(x[n, 2 * i + a - 1, w] for a in 3 if 0 <= 2 * i + a - 1 < H)
backward: [x]
draw:
  x: choice(0, 1, 2)
