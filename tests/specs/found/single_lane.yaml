doc: A row of one element has no lanes, and its index is used as a number.
inputs:
  x: float[N, H, W]
outputs:
  centre: float[N]
  top: float[N]
forward: |
  centre[n] = sum(x[n, h, w] * (w + 0.5) + exp(h) + (not h > 0) for h in H for w in W)
  top[n] = max((x[n, h, w] for h in H for w in W), ties="first")
backward: [x]
tests:
  small: {N: 3, H: 1, W: 1}
