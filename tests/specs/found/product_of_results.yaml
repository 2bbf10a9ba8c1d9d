doc: A product of 16-bit inputs whose factors read float32 results alone, at computed places.
inputs:
  x: float[M, K, 8]
outputs:
  y: float[M]
forward: |
  t[m, k] = sum(x[m, k, j] for j in 8)
  gram[i, j] = sum(t[i, K - 1 - k] * t[j, K - 1 - k] for k in K)
  y[i] = gram[i, M - 1 - i]
draw:
  x: normal(0, 100000)
tests:
  huge: {M: 17, K: 17, dtype: bfloat16}
