doc: The symmetric contrastive loss of CLIP, with a learned temperature. Row i of each input is a pair.
inputs:
  image: float[N, D]
  text: float[N, D]
  log_scale: float[]
outputs:
  loss: wide[]
forward: |
  logits[i, j] = exp(log_scale) * sum(image[i, d] * text[j, d] for d in D)
  by_image = mean(logsumexp(logits[i, j] for j in N) - logits[i, i] for i in N)
  by_text = mean(logsumexp(logits[i, j] for i in N) - logits[j, j] for j in N)
  loss = (by_image + by_text) / 2
backward: [image, text, log_scale]
draw:
  image: normal(0, 0.25)
  text: normal(0, 0.25)
  log_scale: uniform(0, 1)
tests:
  small: {N: 37, D: 24}
  tiles: {N: 300, D: 256, dtype: bfloat16}
