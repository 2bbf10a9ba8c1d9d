doc: Counts a step on the device, so that a captured graph counts too.
inputs:
  step: int32[]
outputs:
  new_step: int32[]
inplace: {new_step: step}
forward: |
  new_step = step + 1
