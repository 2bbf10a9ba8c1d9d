doc: Symmetric 8-bit quantisation with a scale for each row, so that `q * scale` is near to x.
inputs:
  x: float[*B, D]
outputs:
  q: int8[*B, D]
  scale: wide[*B]
forward: |
  scale_max[*b] = max((abs(x[*b, d]) for d in D), default=0)
  scale[*b] = scale_max[*b] / 127
  lift[*b] = 2.0 ** 64 if scale_max[*b] < 2.0 ** -64 else 1  # the inverse of a tiny scale would overflow
  inverse[*b] = 1 / (scale_max[*b] * lift[*b] / 127)
  q[*b, d] = cast(x[*b, d] * lift[*b] * inverse[*b], int8)
backward: [x]
frozen: [x]
workloads:
  llm: {B: [16384], D: 4096}
