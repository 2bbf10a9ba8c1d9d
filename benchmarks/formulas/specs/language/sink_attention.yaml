doc: GPT-OSS's grouped-query attention over a sliding window, with a learned sink in each head's softmax.
inputs:
  q: float[B, H, G, T, D]
  k: float[B, H, T, D]
  v: float[B, H, T, D]
  sink: float[H, G]
params:
  window: int
outputs:
  y: float[B, H, G, T, D]
forward: |
  score[b, h, g, t, s] = (
      sum(q[b, h, g, t, d] * k[b, h, s, d] for d in D) / sqrt(D) if t - window < s <= t else -inf
  )
  top[b, h, g, t] = max(max(score[b, h, g, t, s] for s in T), sink[h, g])
  weight[b, h, g, t, s] = exp(score[b, h, g, t, s] - top[b, h, g, t])
  total[b, h, g, t] = sum(weight[b, h, g, t, s] for s in T) + exp(sink[h, g] - top[b, h, g, t])
  y[b, h, g, t, d] = sum(weight[b, h, g, t, s] * v[b, h, s, d] for s in T) / total[b, h, g, t]
backward: [q, k, v, sink]
tests:
  tiny: {B: 2, H: 2, G: 3, T: 6, D: 4, window: 3}
workloads:
  model: {B: 1, H: 8, G: 8, T: 2048, D: 64, window: 128, dtype: bfloat16}
