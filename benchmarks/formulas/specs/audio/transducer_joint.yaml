doc: Joins each frame with each token.
inputs:
  audio: float[N, T, D]
  text: float[N, U, D]
outputs:
  y: float[N, T, U, D]
forward: |
  y[n, t, u, d] = tanh(audio[n, t, d] + text[n, u, d])
backward: [audio, text]
tests:
  tiny: {N: 2, T: 3, U: 2, D: 4}
workloads:
  model: {N: 16, T: 200, U: 50, D: 640, dtype: bfloat16}
