doc: The tiny model, which guesses a frame's number of boxes from its first box.
use: [layer]
inputs:
  box: float[B, 4]
  weights: float[385]
outputs:
  guess: float[B]
forward: |
  hidden = layer(box, weights, start=0, N=64, activation="relu")
  y = layer(hidden, weights, start=64 * 5, N=1)
  guess[b] = y[b, 0]
