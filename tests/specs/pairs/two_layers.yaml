doc: A perceptron with one hidden layer.
inputs:
  x: float[N, D]
  w1: float[F, D]
  b1: float[F]
  w2: float[E, F]
  b2: float[E]
outputs:
  y: float[N, E]
forward: |
  hidden[n, f] = relu(sum(x[n, d] * w1[f, d] for d in D) + b1[f])
  y[n, e] = sum(hidden[n, f] * w2[e, f] for f in F) + b2[e]
backward: [x, w1, b1, w2, b2]
draw:
  w1: normal(0, 0.2)
  w2: normal(0, 0.1)
tests:
  small: {N: 37, F: 45, D: 16, E: 24}
  tiles: {N: 200, F: 300, D: 64, E: 80, dtype: bfloat16}
