doc: Its names are those that the compiler would give a buffer, a kernel, and a thread's counters.
inputs:
  x: float[N]
  loss_parts: float[M]
  rows: float[4, D]
  tall: float[128, D]
outputs:
  y: float[M]
  z: float[M]
  a: float[4, D]
  b: float[128, D]
forward: |
  loss = sum(x[i] for i in N)
  loss_finish[m: M] = sum(loss_parts[j] for j in M if j <= m)
  y[m] = loss_parts[m] / loss
  z[m] = 2 * loss_finish[m]
  a[d_slot, d] = rows[d_slot, d] * (d + 1)
  b[thread, d] = tall[thread, d] * (d + 1)
draw:
  x: uniform(0, 1)
tests:
  large: {N: 100000, M: 10, D: 1024}
