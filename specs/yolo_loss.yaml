doc: >
  YOLOv8's loss, as three terms to add up: complete IoU, cross-entropy of the classes, and distribution focal loss, on
  a task-aligned assignment. An anchor predicts its distances to the left, top, right and bottom sides, each as logits
  over 0 to R - 1 strides. A true box is a centre and a size, in pixels like the points. The first count[b] boxes of
  image b are real, and the rest are padding.
inputs:
  sides: float[B, A, 4, R]
  classes: float[B, A, C]
  points: float32[A, 2]
  strides: float32[A]
  truth: float32[B, G, 4]
  labels: int[B, G]
  count: int[B]
params:
  top: int = 10
  alpha: float = 0.5
  beta: float = 6
  least_size: float = 0  # a smaller box looks for anchors as if it had this size
  box_gain: float = 7.5
  class_gain: float = 0.5
  side_gain: float = 1.5
require: [1 <= top <= A, R >= 2]
static: [top, R]
outputs:
  box_loss: float[]
  class_loss: float[]
  side_loss: float[]
autocast: float32
forward: |
  normalizer[b, a, s] = logsumexp(sides[b, a, s, r] for r in R)
  reach[b, a, s] = strides[a] * sum(r * exp(sides[b, a, s, r] - normalizer[b, a, s]) for r in R)
  outward[s: 4] = -1 if s < 2 else 1
  box[b, a, s] = points[a, s % 2] + outward[s] * reach[b, a, s]
  true_box[b, g, s: 4] = truth[b, g, s % 2] + outward[s] * truth[b, g, 2 + s % 2] / 2

  def ciou(b, a, x0, y0, x1, y1):
      left = box[b, a, 0]
      upper = box[b, a, 1]
      right = box[b, a, 2]
      lower = box[b, a, 3]
      shared = relu(min(right, x1) - max(left, x0)) * relu(min(lower, y1) - max(upper, y0))
      iou = shared / ((right - left) * (lower - upper) + (x1 - x0) * (y1 - y0) - shared + 1e-7)
      apart = ((left + right - x0 - x1) ** 2 + (upper + lower - y0 - y1) ** 2) / 4
      diagonal = (max(right, x1) - min(left, x0)) ** 2 + (max(lower, y1) - min(upper, y0)) ** 2 + 1e-7
      shape = (2 / pi * (atan((x1 - x0) / (y1 - y0 + 1e-7)) - atan((right - left) / (lower - upper + 1e-7)))) ** 2
      return iou - apart / diagonal - shape * detach(shape / (1 - iou + shape + 1e-7))

  def holds(b, g, a, k):
      return abs(points[a, k] - truth[b, g, k]) < max(truth[b, g, k + 2], least_size) / 2

  def inside(b, g, a):
      return g < count[b] and holds(b, g, a, 0) and holds(b, g, a, 1)

  def fit(b, g, a):
      return relu(ciou(b, a, true_box[b, g, 0], true_box[b, g, 1], true_box[b, g, 2], true_box[b, g, 3]))

  def overlap(b, g, a):
      return fit(b, g, a) if inside(b, g, a) else 0

  def alignment(b, a, label, amount):
      return sigmoid(pad(classes, -inf)[b, a, label]) ** alpha * amount ** beta

  def merit(b, g, a):
      return alignment(b, a, labels[b, g], fit(b, g, a)) if inside(b, g, a) else 0

  # Each box picks its best anchors. One that is picked twice goes to the box that it overlaps most, which each of
  # its picks works out.
  pick[b, g, k: top] = argsort((merit(b, g, a) for a in A), descending=True)[k]
  closest[b, g, k] = argmax(overlap(b, h, pick[b, g, k]) for h in G)
  claims[b: B, a: A] = 0
  claimants[b: B, a: A] = 0
  votes[b: B, a: A] = 0
  for b in B:
      for g in G:
          for k in top:
              if overlap(b, g, pick[b, g, k]) > 0:
                  claims[b, pick[b, g, k]] += 1
                  claimants[b, pick[b, g, k]] += g + 1
                  votes[b, pick[b, g, k]] += closest[b, g, k]
  owner[b, a] = votes[b, a] // claims[b, a] if claims[b, a] > 1 else claimants[b, a] - 1
  own_overlap[b, a] = overlap(b, owner[b, a], a) if 0 <= owner[b, a] < G else 0
  own_label[b, a] = pad(labels, -1)[b, owner[b, a]]
  own_box[b, a, s] = pad(true_box, 0)[b, owner[b, a], s]

  # An anchor's target is its alignment, scaled so that the best among a box's anchors gets their best overlap.
  own_alignment[b, a] = alignment(b, a, own_label[b, a], own_overlap[b, a])
  best_overlap[b, g: G] = max(own_overlap[b, a] if owner[b, a] == g else 0 for a in A)
  best_alignment[b, g: G] = max(own_alignment[b, a] if owner[b, a] == g else 0 for a in A)
  scale[b, g] = best_overlap[b, g] / (best_alignment[b, g] + 1e-9)
  target[b, a] = detach(own_alignment[b, a] * pad(scale, 0)[b, owner[b, a]])
  total = max(sum(target[b, a] for b in B for a in A), 1)

  box_error[b, a] = 1 - ciou(b, a, own_box[b, a, 0], own_box[b, a, 1], own_box[b, a, 2], own_box[b, a, 3])
  wanted[b, a, c: C] = target[b, a] if c == own_label[b, a] else 0
  class_error[b, a, c] = softplus(classes[b, a, c]) - wanted[b, a, c] * classes[b, a, c]
  # The two whole distances around the true one share its probability.
  goal[b, a, s] = clamp(outward[s] * (own_box[b, a, s] - points[a, s % 2]) / strides[a], 0, R - 1.01)
  side_error[b, a, s] = normalizer[b, a, s] - sum(relu(1 - abs(r - goal[b, a, s])) * sides[b, a, s, r] for r in R)

  box_loss = box_gain / total * sum(target[b, a] * box_error[b, a] for b in B for a in A if owner[b, a] >= 0)
  class_loss = class_gain / total * sum(class_error[b, a, c] for b in B for a in A for c in C)
  side_loss = side_gain / total * sum(target[b, a] * side_error[b, a, s] / 4 for b in B for a in A for s in 4)
backward: [sides, classes]
layouts:
  anchors_last: {sides: [B, 2, R, A], classes: [B, C, A]}
draw:
  sides: normal(0, 2)
  classes: normal(-3, 2)
  points: uniform(8, 56)
  strides: choice(2, 4, 8)
  truth: uniform(8, 56)
  labels: integers(0, C)
  count: integers(G // 2, G + 1)
tests:
  crowded: {B: 2, A: 84, R: 8, C: 3, G: 5, top: 4, least_size: 16}
workloads:
  coco: {B: 32, A: 8400, R: 16, C: 80, G: 64, dtype: bfloat16}
  anchors_last: {B: 32, A: 8400, R: 16, C: 80, G: 64, dtype: bfloat16, layout: anchors_last}
