doc: Attention with a feature map in place of the softmax.
inputs:
  q: float[B, H, T, D]
  k: float[B, H, T, D]
  v: float[B, H, T, E]
outputs:
  y: float[B, H, T, E]
forward: |
  def feature(z):
      return z + 1 if z > 0 else exp(z)
  state[b, h, d, e] = sum(feature(k[b, h, t, d]) * v[b, h, t, e] for t in T)
  mass[b, h, d] = sum(feature(k[b, h, t, d]) for t in T)
  below[b, h, t] = sum(feature(q[b, h, t, d]) * mass[b, h, d] for d in D)
  y[b, h, t, e] = sum(feature(q[b, h, t, d]) * state[b, h, d, e] for d in D) / below[b, h, t]
backward: [q, k, v]
tests:
  tiny: {B: 2, H: 2, T: 5, D: 3, E: 4}
workloads:
  model: {B: 4, H: 16, T: 4096, D: 64, E: 64, dtype: bfloat16}
