doc: The big model and its loss as one op, so that a single call gives the whole gradient.
use: [big, detection_loss]
inputs:
  x: float[B, 12]
  truth: float[B, P, 4]
  mask: float[B, P]
  weights: float[W]
params:
  lambda_box: float = 1
  lambda_obj: float = 1
static: [B]  # so that the products' tiles are no taller than the batch
outputs:
  loss: float[]
forward: |
  boxes, scores = big(x, weights, P=P)
  loss = detection_loss(boxes, scores, truth, mask, lambda_box=lambda_box, lambda_obj=lambda_obj)
backward: [weights]
draw:
  truth: uniform(0, 1)
  mask: choice(0, 1)
  weights: uniform(-0.1, 0.1)
tests:
  two_boxes: {B: 3, P: 2, W: 35978}
workloads:
  batch32: {B: 32, P: 64, W: 75968}
