doc: DDSP's bank of oscillators, silent above the Nyquist frequency. The pitch is in turns a sample.
inputs:
  phase: float[B, T]
  pitch: float[B, T]
  amplitude: float[B, T, K]
outputs:
  y: float[B, T]
forward: |
  y[b, t] = sum(amplitude[b, t, k] * sin((k + 1) * phase[b, t]) for k in K if (k + 1) * pitch[b, t] < 0.5)
backward: [phase, amplitude]
draw:
  phase: uniform(-1, 1)
  pitch: choice(0.00390625, 0.0078125, 0.015625, 0.03125)
tests:
  tiny: {B: 2, T: 5, K: 30}
workloads:
  model: {B: 8, T: 64000, K: 60, dtype: float32}
