doc: Connectionist temporal classification, as PyTorch's `ctc_loss` with padded targets and no reduction.
inputs:
  log_probs: float[T, B, C]
  targets: int[B, S]
  input_lengths: int[B]
  target_lengths: int[B]
params:
  blank: int = 0
require: [0 <= blank < C]
sizes:
  P: 2 * S + 1
outputs:
  loss: float[B]
autocast: float32
forward: |
  # A path runs over the labels with a blank before, between and after them.
  label[b, p: P] = pad(targets, blank)[b, p // 2] if p % 2 == 1 else blank
  may_skip[b, p] = p % 2 == 1 and label[b, p] != pad(label, -1)[b, p - 2]

  def total(a, b, c):
      top = detach(max(a, max(b, c)))
      return top if top == -inf else top + log(exp(a - top) + exp(b - top) + exp(c - top))

  for t in T:
      before[b, t, p: P] = pad(alpha, -inf)[b, t - 1, p] if t > 0 else 0 if p == 0 else -inf
      alpha[b, t, p: P] = total(
          before[b, t, p], pad(before, -inf)[b, t, p - 1], pad(before, -inf)[b, t, p - 2] if may_skip[b, p] else -inf
      ) + pad(log_probs, -inf)[t, b, label[b, p]] if t < input_lengths[b] and p <= 2 * target_lengths[b] else -inf

  def ending(b, p):
      return pad(alpha, -inf)[b, input_lengths[b] - 1, p] if input_lengths[b] > 0 else 0 if p == 0 else -inf

  loss[b] = -total(ending(b, 2 * target_lengths[b]), ending(b, 2 * target_lengths[b] - 1), -inf)
backward: [log_probs]
draw:
  log_probs: uniform(-6, 0)
  targets: integers(1, C)
  # The estimate of the error holds for some hundreds of steps, so longer cases are mostly padding.
  input_lengths: integers(T // 2 if T <= 1000 else 100, T + 1 if T <= 1000 else 200)
  target_lengths: integers(0, min(S, T // 4) + 1)
tests:
  repeated_labels: {T: 24, B: 5, C: 3, S: 6}
workloads:
  speech: {T: 1000, B: 64, C: 32, S: 150}
