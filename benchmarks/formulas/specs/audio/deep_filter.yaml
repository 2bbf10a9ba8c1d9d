doc: DeepFilterNet's complex filter over neighbouring frames, with taps of its own for each frame and bin.
inputs:
  x: float[B, T, F, 2]
  taps: float[B, K, T, F, 2]
params:
  ahead: int
outputs:
  y: float[B, T, F, 2]
forward: |
  near[b, k: K, t: T, f: F, part: 2] = pad(x, 0)[b, t + k - (K - 1) + ahead, f, part]
  re[b, t, f] = sum(near[b, k, t, f, 0] * taps[b, k, t, f, 0] - near[b, k, t, f, 1] * taps[b, k, t, f, 1] for k in K)
  im[b, t, f] = sum(near[b, k, t, f, 0] * taps[b, k, t, f, 1] + near[b, k, t, f, 1] * taps[b, k, t, f, 0] for k in K)
  y[b, t, f, part] = re[b, t, f] if part == 0 else im[b, t, f]
backward: [x, taps]
tests:
  tiny: {B: 2, T: 6, F: 3, K: 4, ahead: 1}
workloads:
  model: {B: 64, T: 500, F: 96, K: 5, ahead: 2, dtype: float32}
