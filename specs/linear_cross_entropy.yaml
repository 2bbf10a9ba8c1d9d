doc: >-
  An output layer with its cross-entropy. A `cap` above 0 bounds the logits by tanh, and `z_loss` weighs the square of
  their logsumexp. The mean is over the labels that are not ignored. A label that is no class and not ignored gives
  NaN.
inputs:
  x: float[T, D]
  weight: float[V, D]
  label: int[T]
params:
  ignore_index: int = -100
  label_smoothing: float = 0
  cap: float = 0
  z_loss: float = 0
  reduction: mean | sum
require:
  - 0 <= label_smoothing <= 1
  - cap >= 0
outputs:
  loss: float[]
autocast: float32
forward: |
  raw[t, v] = sum(x[t, d] * weight[v, d] for d in D)
  logit[t, v] = cap * tanh(raw[t, v] / cap) if cap > 0 else raw[t, v]
  total[t] = logsumexp(logit[t, v] for v in V)
  picked[t] = pad(logit, nan)[t, label[t]]
  aim[t] = (1 - label_smoothing) * picked[t] + label_smoothing * mean(logit[t, v] for v in V)
  summed = sum(total[t] - aim[t] + z_loss * total[t] ** 2 for t in T if label[t] != ignore_index)
  if reduction == "mean":
      loss = summed / sum(1 for t in T if label[t] != ignore_index)
  else:
      loss = summed
backward: [x, weight]
draw:
  weight: normal(0, 0.02)
  label: integers(0, V)
tests:
  tiny: {T: 5, D: 4, V: 7}
  options: {T: 9, D: 40, V: 3, ignore_index: 1, label_smoothing: 0.1, cap: 0.2, z_loss: 0.01, reduction: sum}
  ignored: {T: 9, D: 4, V: 3, ignore_index: 0}
workloads:
  model: {T: 8192, D: 2048, V: 128256, dtype: bfloat16}
  options: {T: 8192, D: 2048, V: 128256, ignore_index: 1, label_smoothing: 0.1, cap: 30, z_loss: 0.0001, dtype: bfloat16}
