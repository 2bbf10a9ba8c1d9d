doc: The weighted mean of RWKV, with three states of which one is a running maximum.
inputs: {k: "float[B, T, D]", v: "float[B, T, D]", w: "float[D]", u: "float[D]"}
outputs: {y: "float[B, T, D]"}
forward: |
  def faded(b, t, d):
      return pad(top, -inf)[b, t - 1, d] - w[d]

  for t in T:
      top[b, t, d] = max(faded(b, t, d), k[b, t, d])
      above[b, t, d] = exp(faded(b, t, d) - top[b, t, d]) * pad(above, 0)[b, t - 1, d] + exp(k[b, t, d] - top[b, t, d]) * v[b, t, d]
      below[b, t, d] = exp(faded(b, t, d) - top[b, t, d]) * pad(below, 0)[b, t - 1, d] + exp(k[b, t, d] - top[b, t, d])
  y[b, t, d] = above[b, t, d] / below[b, t, d] + u[d]
backward: [k, v, w, u]
draw: {w: "uniform(0.1, 1)"}
