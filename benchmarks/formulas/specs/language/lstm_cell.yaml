doc: One step of an LSTM, with the four gates side by side.
inputs:
  x: float[B, K]
  h: float[B, H]
  c: float[B, H]
  wx: float[4 * H, K]
  wh: float[4 * H, H]
  bias: float[4 * H]
outputs:
  new_h: float[B, H]
  new_c: float[B, H]
forward: |
  z[b, g: 4 * H] = sum(x[b, k] * wx[g, k] for k in K) + sum(h[b, j] * wh[g, j] for j in H) + bias[g]
  new_c[b, j] = sigmoid(z[b, H + j]) * c[b, j] + sigmoid(z[b, j]) * tanh(z[b, 2 * H + j])
  new_h[b, j] = sigmoid(z[b, 3 * H + j]) * tanh(new_c[b, j])
backward: [x, h, c, wx, wh, bias]
draw:
  wx: normal(0, 0.03)
  wh: normal(0, 0.03)
tests:
  tiny: {B: 3, K: 4, H: 2}
workloads:
  model: {B: 4096, K: 1024, H: 1024, dtype: bfloat16}
