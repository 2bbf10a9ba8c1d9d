doc: Narrow integer and bool tensors, with outputs that saturate.
inputs:
  x: float[*B, D]
  zero: uint8[*B]
  keep: bool[D]
outputs:
  q: int8[*B, D]
  scale: float32[*B]
  large: bool[*B, D]
  energy: int32[*B]
  kept: int[]
forward: |
  scale[*b] = max((abs(x[*b, d]) for d in D), default=1) / 201
  q[*b, d] = int(round(x[*b, d] / scale[*b])) - zero[*b] if keep[d] else 0
  large[*b, d] = abs(x[*b, d]) > 1
  energy[*b] = sum(zero[*b] * keep[d] * 40000000 for d in D)
  kept = sum(large[*b, d] and keep[d] for b in B for d in D)
