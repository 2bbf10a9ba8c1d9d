doc: The running total along the last axis.
inputs:
  x: float[*B, T]
outputs:
  y: float[*B, T]
forward: |
  y[*b, t] = sum(x[*b, s] for s in range(0, t + 1))
backward: [x]
tests:
  segments: {B: [2], T: 16390}
workloads:
  rows: {B: 4096, T: 8192}
  long_rows: {B: 64, T: 1048576}
