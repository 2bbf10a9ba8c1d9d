doc: Quantiles along a first axis. Data gives the places.
inputs: {x: "float[N, D]", q: "float[Q]"}
require: [N >= 1]
outputs: {y: "float[Q, D]"}
forward: |
  def ranked(k, d):
      return x[argsort(x[n, d] for n in N)[clamp(k, 0, N - 1)], d]

  at[i] = q[i] * (N - 1)
  y[i, d] = ranked(int(at[i]), d) + (at[i] - int(at[i])) * (ranked(int(at[i]) + 1, d) - ranked(int(at[i]), d))
backward: [x, q]
draw: {q: "uniform(0, 1)"}
