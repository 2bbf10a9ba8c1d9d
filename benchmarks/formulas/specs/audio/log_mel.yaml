doc: The log of a power spectrum in mel bands.
inputs:
  z: float[N, T, F, 2]
  bank: float[M, F]
outputs:
  y: float[N, M, T]
forward: |
  power[n, t, f] = z[n, t, f, 0] ** 2 + z[n, t, f, 1] ** 2
  y[n, m, t] = log10(max(sum(bank[m, f] * power[n, t, f] for f in F), 1e-10))
draw:
  bank: uniform(0, 1)
tests:
  tiny: {N: 2, T: 3, F: 4, M: 2}
workloads:
  model: {N: 32, T: 3000, F: 201, M: 80, dtype: float32}
