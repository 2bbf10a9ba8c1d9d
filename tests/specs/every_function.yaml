doc: Every function and operator, on floats and on integers.
inputs:
  x: float[N]
  p: float[N]
outputs:
  a: float[N]
  b: float[N]
  c: float[N]
  d: float[N]
  e: int[N]
  f: wide[N]
  g: float[N]
  h: int[N]
forward: |
  a[i] = abs(x[i]) + sign(x[i]) + clamp(x[i], -p[i], p[i]) + relu(x[i]) + floor(x[i]) + ceil(x[i]) + round(x[i] * 2) + min(x[i], p[i], 0.3)
  b[i] = sqrt(p[i]) + rsqrt(p[i]) + exp(x[i]) + exp2(x[i]) + expm1(x[i]) + log(p[i]) + log2(p[i]) + log1p(p[i]) + sigmoid(x[i]) + softplus(x[i])
  c[i] = tanh(x[i]) + erf(x[i]) + erfc(p[i]) + sin(x[i]) + cos(x[i]) + tan(p[i]) + asin(p[i]) + acos(p[i] / 2) + atan(x[i]) + atan2(x[i], p[i])
  d[i] = p[i] ** x[i] + x[i] ** 3 + x[i] % p[i] + x[i] // p[i] + 2 ** x[i] + p[i] ** -2 + p[i] ** 0.5 + pi + (1 if isnan(x[i]) or isinf(x[i]) else 0)
  e[i] = (x[i] >= p[i] or not p[i] != 0.5) + int(x[i] * 5) // int(p[i] * 6 - 3) + int(x[i] * 7) % int(p[i] * 6 - 3) + abs(int(x[i])) + sign(int(x[i])) + int(x[i] * 9) ** 2
  f[i] = cast(x[i], dtype(p)) * random(7, i) + cast(p[i], bfloat16) * random(e[i], i, 1, 2) + cast(e[i] * 40, int8)
  g[i] = silu(x[i]) + gelu(x[i]) + gelu(x[i], approximate="tanh") + log10(p[i]) + sinh(x[i]) + cosh(p[i]) + erfinv(p[i]) + trunc(x[i] * 2) + isfinite(x[i])
  h[i] = (e[i] << i % 5 | e[i] >> 2) ^ ~e[i] & i
backward: [x, p]
draw:
  p: uniform(0.05, 0.95)
