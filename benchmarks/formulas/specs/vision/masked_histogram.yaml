doc: The histogram of the pixels under a mask.
inputs:
  x: uint8[H, W]
  mask: bool[H, W]
outputs:
  counts: int[256]
forward: |
  counts[k] = 0
  for h in H:
      for w in W:
          if mask[h, w]:
              counts[x[h, w]] += 1
draw:
  x: integers(0, 256)
tests:
  tiny: {H: 5, W: 6}
workloads:
  model: {H: 4096, W: 4096, dtype: float32}
