doc: PSPNet's adaptive average pool, whose bins overlap where they do not divide the image.
inputs:
  x: float[N, C, H, W]
params:
  bins: int
outputs:
  y: float[N, C, bins, bins]
forward: |
  y[n, c, p, q] = mean(
      x[n, c, h, w]
      for h in range(floor(p * H / bins), ceil((p + 1) * H / bins))
      for w in range(floor(q * W / bins), ceil((q + 1) * W / bins))
  )
backward: [x]
tests:
  tiny: {N: 2, C: 2, H: 7, W: 5, bins: 3}
workloads:
  model: {N: 4, C: 2048, H: 65, W: 65, bins: 6, dtype: bfloat16}
