doc: A comb filter, whose lag is a param.
inputs: {x: "float[B, T]", gain: "float[B]"}
params: {lag: int = 3}
require: [lag >= 1]
outputs: {y: "float[B, T]"}
forward: |
  for t in T:
      y[b, t] = x[b, t] + gain[b] * pad(y, 0)[b, t - lag]
backward: [x, gain]
draw: {gain: "uniform(-0.9, 0.9)"}
