doc: Two reads and a write per element, and next to no arithmetic. Its speed is the card's measured limit.
inputs:
  a: float[N]
  b: float[N]
outputs:
  total: float[N]
forward: |
  total[i] = a[i] + b[i]
