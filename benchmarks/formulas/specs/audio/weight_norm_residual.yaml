doc: HiFi-GAN's residual step, a leaky ReLU and a dilated convolution with normalised weights.
inputs:
  x: float[B, C, T]
  w: float[C, C, K]
  gain: float[C]
  bias: float[C]
params:
  dilation: int
outputs:
  y: float[B, C, T]
forward: |
  weight[o, c, k] = gain[o] * w[o, c, k] * rsqrt(sum(w[o, e, j] ** 2 for e in C for j in K))
  h[b, c, t] = x[b, c, t] if x[b, c, t] > 0 else 0.1 * x[b, c, t]
  y[b, o, t] = x[b, o, t] + bias[o] + sum(
      pad(h, 0)[b, c, t + (k - K // 2) * dilation] * weight[o, c, k] for c in C for k in K
  )
backward: [x, w, gain, bias]
tests:
  tiny: {B: 2, C: 3, T: 7, K: 3, dilation: 2}
workloads:
  model: {B: 64, C: 128, T: 2048, K: 7, dilation: 3, dtype: bfloat16}
