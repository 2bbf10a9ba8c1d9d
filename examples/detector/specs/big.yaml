doc: The big model. Three hidden layers feed one head for P boxes and one for their scores.
use: [layer, order_corners]
inputs:
  x: float[B, 12]
  weights: float[W]
params:
  P: int
sizes:
  second: 128 * 13
  third: second + 128 * 129
  box_head: third + 128 * 129
  score_head: box_head + 4 * P * 129
require:
  - W == score_head + P * 129
static: [P, W]
outputs:
  boxes: float[B, P, 4]
  scores: float[B, P]
forward: |
  h1 = layer(x, weights, start=0, N=128, activation="relu")
  h2 = layer(h1, weights, start=second, N=128, activation="relu")
  h3 = layer(h2, weights, start=third, N=128, activation="relu")
  corners = layer(h3, weights, start=box_head, N=4 * P, activation="sigmoid")
  boxes = order_corners(corners)
  scores = layer(h3, weights, start=score_head, N=P, activation="sigmoid")
tests:
  two_boxes: {B: 3, P: 2, W: 35978}
