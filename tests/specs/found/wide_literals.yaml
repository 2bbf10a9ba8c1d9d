doc: Narrow integers meet literals that need 64 bits, as a reduction's start, as a default and as a divisor.
inputs:
  a: int32[N, D]
outputs:
  top: int[N]
  at: int[N]
  hashed: int[N, D]
draw:
  a: choice(-2147483648, 2147483647, -1, -7)
forward: |
  top[n] = max((a[n, d] for d in D if d < n), default=-5)
  at[n] = argmax((a[n, d] for d in D if d < n), default=5000000000)
  hashed[n, d] = a[n, d] * 2654435761 % 4294967291
tests:
  small: {N: 5, D: 7}
