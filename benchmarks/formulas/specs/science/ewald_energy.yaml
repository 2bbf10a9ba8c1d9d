doc: The reciprocal part of Ewald's sum for each box of charges, up to a constant factor.
inputs:
  place: float[B, N, 3]
  charge: float[B, N]
  wave: float[K, 3]
outputs:
  energy: float[B]
forward: |
  phase[b, k, n] = sum(wave[k, a] * place[b, n, a] for a in 3)
  re[b, k] = sum(charge[b, n] * cos(phase[b, k, n]) for n in N)
  im[b, k] = sum(charge[b, n] * sin(phase[b, k, n]) for n in N)
  square[k] = sum(wave[k, a] ** 2 for a in 3)
  energy[b] = sum(exp(-square[k] / 2) / square[k] * (re[b, k] ** 2 + im[b, k] ** 2) for k in K)
backward: [place, charge]
draw:
  place: uniform(-10, 10)
  charge: normal(0, 0.5)
  wave: uniform(0.1, 2)
tests:
  tiny: {B: 2, N: 5, K: 4}
workloads:
  model: {B: 16, N: 1536, K: 2456, dtype: float32}
