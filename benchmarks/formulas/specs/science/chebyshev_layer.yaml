doc: A Kolmogorov-Arnold layer with Chebyshev polynomials.
inputs:
  x: float[B, I]
  coef: float[O, I, G]
  base: float[O, I]
outputs:
  y: float[B, O]
forward: |
  y[b, o] = sum(coef[o, i, g] * cos(g * acos(0.999 * tanh(x[b, i]))) for i in I for g in G) + sum(base[o, i] * silu(x[b, i]) for i in I)
backward: [x, coef, base]
tests:
  tiny: {B: 5, I: 7, O: 9, G: 4}
workloads:
  model: {B: 8192, I: 768, O: 768, G: 8, dtype: bfloat16}
