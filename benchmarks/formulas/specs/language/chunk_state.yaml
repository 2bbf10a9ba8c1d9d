doc: The state that each chunk of a Mamba-2 layer leaves.
inputs:
  x: float[C, L, H, P]
  b: float[C, L, N]
  step: float[C, L, H]
  rate: float[H]
outputs:
  state: float[C, H, P, N]
forward: |
  later[c, l: L, h] = sum(step[c, s, h] for s in range(l + 1, L))
  state[c, h, p, n] = sum(exp(-rate[h] * later[c, l, h]) * step[c, l, h] * x[c, l, h, p] * b[c, l, n] for l in L)
backward: [x, b, step, rate]
draw:
  step: uniform(0.001, 0.02)
  rate: uniform(0.5, 2)
tests:
  tiny: {C: 2, L: 5, H: 2, P: 3, N: 4}
workloads:
  model: {C: 32, L: 256, H: 80, P: 64, N: 128, dtype: bfloat16}
