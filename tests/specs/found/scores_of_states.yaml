doc: A recurrence that reads itself in a sum, and then pairs of its states over a range.
inputs:
  x: float[T, D]
  w: float[D, D]
outputs:
  y: float[T]
forward: |
  for t in T:
      h[t, d] = tanh(x[t, d] + (sum(h[t - 1, j] * w[j, d] for j in D) if t > 0 else 0))
  y[t] = logsumexp(sum(h[t, d] * h[s, d] for d in D) for s in range(0, t + 1))
backward: [x, w]
tests:
  small: {T: 5, D: 3}
