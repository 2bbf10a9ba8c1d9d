doc: Counts the values from 0 to 1 in equal bins.
inputs:
  x: float[N]
params:
  bins: int = 256
outputs:
  counts: int[bins]
forward: |
  counts[k] = 0
  for i in N:
      counts[int(floor(x[i] * bins))] += 1
draw:
  x: uniform(0, 0.999)
tests:
  tiny: {N: 50, bins: 8}
workloads:
  model: {N: 33554432, bins: 256, dtype: float32}
