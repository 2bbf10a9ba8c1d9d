doc: Each token's cross entropy on soft-capped logits, with a z-loss.
inputs:
  x: float[T, V]
  label: int[T]
outputs:
  loss: float[T]
forward: |
  capped[t, v] = 30 * tanh(x[t, v] / 30)
  z[t] = logsumexp(capped[t, v] for v in V)
  loss[t] = z[t] - pad(capped, 0)[t, label[t]] + 1e-4 * z[t] ** 2
backward: [x]
draw:
  label: integers(0, V)
tests:
  tiny: {T: 3, V: 7}
workloads:
  model: {T: 512, V: 256000, dtype: bfloat16}
