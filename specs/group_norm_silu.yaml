doc: Group normalisation and SiLU, as a diffusion model's U-Net has them before each convolution.
inputs:
  x: float[N, C, *S]
  weight: float[C] = 1
  bias: float[C] = 0
params:
  groups: int = 1
  eps: float = 1e-5
require:
  - groups >= 1 and C >= 1 and C % groups == 0
sizes:
  CG: C // groups
outputs:
  y: float[N, C, *S]
static: [C, groups]
forward: |
  centre[n, g: groups] = mean(x[n, g * CG + j, *s] for j in CG for s in S)
  scale[n, g] = rsqrt(mean((x[n, g * CG + j, *s] - centre[n, g]) ** 2 for j in CG for s in S) + eps)
  z[n, c, *s] = (x[n, c, *s] - centre[n, c // CG]) * scale[n, c // CG] * weight[c] + bias[c]
  y[n, c, *s] = z[n, c, *s] * sigmoid(z[n, c, *s])
backward: [x, weight, bias]
workloads:
  unet: {N: 32, C: 320, S: [64, 64], groups: 32}
