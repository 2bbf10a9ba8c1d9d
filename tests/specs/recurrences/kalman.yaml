doc: A Kalman filter of one variable, with gaps in its data.
inputs: {z: "float[*B, T]", seen: "bool[*B, T]", noise: "float[]", drift: "float[]"}
outputs: {mean: "float[*B, T]", variance: "float[*B, T]"}
forward: |
  for t in T:
      prior[*b, t] = pad(variance, 1)[*b, t - 1] + drift
      gain[*b, t] = prior[*b, t] / (prior[*b, t] + noise) if seen[*b, t] else 0
      mean[*b, t] = pad(mean, 0)[*b, t - 1] + (gain[*b, t] * (z[*b, t] - pad(mean, 0)[*b, t - 1]) if seen[*b, t] else 0)
      variance[*b, t] = (1 - gain[*b, t]) * prior[*b, t]
backward: [z, noise, drift]
draw: {noise: "uniform(0.5, 1)", drift: "uniform(0.1, 1)"}
