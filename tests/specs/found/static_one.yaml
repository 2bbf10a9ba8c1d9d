doc: A static size of 1 leaves one kernel with no reader, and a divisor is an index that turns out to be 0.
inputs:
  x: float[A, C]
outputs:
  y: float[A]
forward: |
  count[c: C, a: A] = sum(1 for k in C)
  rest[i: C, j: C] = j % i
  y[a] = (a == 0 or count[1, a]) + rest[0, C - 1]
static: [A]
tests:
  small: {A: 1, C: 4}
