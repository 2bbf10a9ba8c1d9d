doc: The backward reads what a scatter made. The scatters are triangular, and one holds a dot product.
inputs:
  x: float[B, C, D]
outputs:
  y: float[B, C * (C - 1) // 2]
  turned: float[C, C]
forward: |
  pairs[b: B, p: C * (C - 1) // 2] = 0
  turned[i, j] = 1
  for i in C:
      for j in range(i):
          turned[j, i] -= 1
          for b in B:
              pairs[b, i * (i - 1) // 2 + j] += sum(x[b, i, d] * x[b, j, d] for d in D)
  y[b, p] = tanh(pairs[b, p])
backward: [x]
tests:
  small: {B: 2, C: 3, D: 2}
