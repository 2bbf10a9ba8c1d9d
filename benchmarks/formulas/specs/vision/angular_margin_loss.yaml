doc: ArcFace's loss for each face.
inputs:
  x: float[B, D]
  w: float[C, D]
  label: int[B]
outputs:
  loss: float[B]
forward: |
  xn[b, d] = x[b, d] * rsqrt(sum(x[b, e] ** 2 for e in D))
  wn[c, d] = w[c, d] * rsqrt(sum(w[c, e] ** 2 for e in D))
  cosine[b, c] = sum(xn[b, d] * wn[c, d] for d in D)
  own[b] = 64 * cos(acos(clamp(pad(cosine, 0)[b, label[b]], -0.999, 0.999)) + 0.5)
  loss[b] = logsumexp(own[b] if c == label[b] else 64 * cosine[b, c] for c in C) - own[b]
backward: [x, w]
draw:
  label: integers(0, C)
tests:
  tiny: {B: 3, D: 16, C: 5}
workloads:
  model: {B: 128, D: 512, C: 93431, dtype: float32}
