doc: The tiny model and its loss as one op.
use: [tiny, mse_loss]
inputs:
  box: float[B, 4]
  count: float[B]
  weights: float[385]
outputs:
  loss: float[]
forward: |
  guess = tiny(box, weights)
  loss = mse_loss(guess, count)
backward: [weights]
