doc: Symmetric 8-bit quantisation with a scale for each row, so that `q * scale` is near to x.
inputs:
  x: float[*B, D]
outputs:
  q: int8[*B, D]
  scale: wide[*B]
forward: |
  scale[*b] = max((abs(x[*b, d]) for d in D), default=0) / 127
  inverse[*b] = 1 / scale[*b]
  q[*b, d] = cast(x[*b, d] * inverse[*b], int8)
workloads:
  llm: {B: [16384], D: 4096}
