doc: A sum inside a range that varies. Its gradient is a scatter over the index that it also reduces.
inputs:
  x: float[V, K]
  ids: int[N]
outputs:
  y: float[N]
forward: |
  y[i] = sum(tanh(mean(pad(x, 0)[ids[j], k] ** 2 for k in K)) for j in range(max(i - 2, 0), i + 1))
backward: [x]
draw:
  ids: integers(0, V)
tests:
  two_tiles: {V: 5, K: 33, N: 6}
