doc: A gated activation with a scale for each column. Replace it with your own op.
inputs:
  x: float[*B, D]            # *B stands for any number of leading axes
  gate: float[*B, D]
  scale: float[D] = 1        # optional: left out, it reads as 1
params:
  sharpness: float = 1
outputs:
  y: float[*B, D]
forward: |
  y[*b, d] = x[*b, d] * sigmoid(sharpness * gate[*b, d]) * scale[d]
backward: [x, gate, scale]   # the compiler derives these gradients
workloads:                   # the sizes that build, tune and bench care about
  large: {B: [8192], D: 4096}
