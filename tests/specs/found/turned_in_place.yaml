doc: The second output reads the overwritten input, and would join its kernel with the axes swapped.
inputs:
  stat: float[N, N]
  g: float[N, N]
outputs:
  new: dtype(stat)[N, N]
  cross: float[N, N]
inplace:
  new: stat
forward: |
  new[i, j] = stat[i, j] + g[i, j]
  cross[i, j] = g[j, i] * stat[i, j]
tests:
  big: {N: 40}
