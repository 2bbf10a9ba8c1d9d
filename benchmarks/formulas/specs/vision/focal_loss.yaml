doc: The sigmoid focal loss.
inputs:
  x: float[A, C]
  label: int[A]
outputs:
  loss: float[]
forward: |
  z[a, c] = x[a, c] if label[a] == c else -x[a, c]
  loss = sum(
      (0.25 if label[a] == c else 0.75) * sigmoid(-z[a, c]) ** 2 * softplus(-z[a, c]) for a in A for c in C
  ) / A
backward: [x]
draw:
  label: integers(0, C + 1)
tests:
  tiny: {A: 4, C: 3}
workloads:
  model: {A: 400000, C: 80, dtype: bfloat16}
