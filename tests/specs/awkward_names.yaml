doc: Names that mean something else in CUDA, in Triton or in generated code.
inputs:
  union: float[int_, linux]
  tl: float[linux]
  program: float[]
  mask: int[int_]
params:
  triton: float = 2
  x_ptr: int = 1
  maximum: bool = true
outputs:
  shared: float[int_, linux]
  threadIdx: float[linux]
  real: float[]
forward: |
  libdevice[double, float_] = union[double, float_] * tl[float_] * triton + program + x_ptr
  shared[thread, lane] = max(libdevice[thread, lane], mask[thread]) if maximum else 0
  threadIdx[part] = sum(shared[tile, part] for tile in int_)
  real = sum(threadIdx[cell] for cell in linux)
backward: [union, tl, program]
