doc: The op has a name that its Triton file needs, and a line of its kernel calls a helper after `// C`.
inputs:
  x: float[B, A, C, *G]
outputs:
  y: float[B, A, C, *G]
forward: |
  y[b, a, c, *g] = 0
tests:
  small: {B: 2, A: 2, C: 3, G: [2, 3], strides: {x: [1, 2, 4, 100, 12]}}
