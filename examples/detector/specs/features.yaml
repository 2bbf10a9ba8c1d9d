doc: >
  The big model's input: the first true box, the mean and the population standard deviation of each colour,
  width over height, and the number of boxes.
use: [first_box]
inputs:
  images: float[B, 3, H, W]
  truth: float[B, G, 4]
  mask: float[B, G]
require: [H > 0, W > 0]
outputs:
  x: float[B, 12]
forward: |
  def feature(b, k):
      if k < 4:
          return box[b, k]
      if k < 7:
          return level[b, k - 4]
      if k < 10:
          return sqrt(variance[b, k - 7])
      return W / H if k == 10 else count[b]

  box, count = first_box(truth, mask)
  level[b, c] = mean(images[b, c, h, w] for h in H for w in W)
  variance[b, c] = mean((images[b, c, h, w] - level[b, c]) ** 2 for h in H for w in W)
  x[b, k] = feature(b, k)
draw:
  images: uniform(0, 1)
  mask: choice(0, 1)
