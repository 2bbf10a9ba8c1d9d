doc: Leaky neurons that fire and reset. Two states, of which one is a bool.
inputs: {current: "float[T, *B]"}
params: {leak: float = 0.9}
outputs: {spike: "bool[T, *B]", voltage: "float[T, *B]"}
forward: |
  for t in T:
      voltage[t, *b] = (0 if pad(spike, False)[t - 1, *b] else leak * pad(voltage, 0)[t - 1, *b]) + current[t, *b]
      spike[t, *b] = voltage[t, *b] > 1
backward: [current]
