doc: A long sum that runs of outputs share, so that it does not vary along the innermost axis of its kernel.
inputs:
  x: float[N]
outputs:
  y: float[N]
forward: |
  y[i] = sum(x[j] * (i // 5) for j in N)
tests:
  split: {N: 33}
