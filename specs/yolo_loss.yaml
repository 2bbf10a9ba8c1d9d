doc: >
  YOLOv8's loss, as three terms to add up: complete IoU, cross-entropy of the classes, and distribution focal loss, on a
  task-aligned assignment. An anchor predicts its distances to the left, top, right and bottom sides, each as logits over
  0 to R - 1 strides. A true box is a centre and a size, in pixels like the points. Image b has the first count[b] boxes.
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

  def box(b, g, k):
      return pad(truth, 1)[b, g, k]

  def true_reach(b, g, a, s):
      return box(b, g, 2 + s % 2) / 2 + (points[a, s % 2] - box(b, g, s % 2)) * (1 if s < 2 else -1)

  def span(b, g, a, k):
      return relu(min(reach[b, a, k], true_reach(b, g, a, k)) + min(reach[b, a, k + 2], true_reach(b, g, a, k + 2)))

  def hull(b, g, a, k):
      return max(reach[b, a, k], true_reach(b, g, a, k)) + max(reach[b, a, k + 2], true_reach(b, g, a, k + 2))

  def offset(b, g, a, k):
      return points[a, k] + (reach[b, a, k + 2] - reach[b, a, k]) / 2 - box(b, g, k)

  def ciou(b, g, a):
      width = reach[b, a, 0] + reach[b, a, 2]
      height = reach[b, a, 1] + reach[b, a, 3] + 1e-7
      shared = span(b, g, a, 0) * span(b, g, a, 1)
      iou = shared / (width * height + box(b, g, 2) * box(b, g, 3) - shared + 1e-7)
      apart = (offset(b, g, a, 0) ** 2 + offset(b, g, a, 1) ** 2) / (hull(b, g, a, 0) ** 2 + hull(b, g, a, 1) ** 2 + 1e-7)
      shape = (2 / pi * (atan(box(b, g, 2) / (box(b, g, 3) + 1e-7)) - atan(width / height))) ** 2
      return iou - apart - shape * detach(shape / (1 - iou + shape + 1e-7))

  def holds(b, g, a, k):
      return abs(points[a, k] - box(b, g, k)) < max(box(b, g, k + 2), least_size) / 2

  def overlap(b, g, a):
      return relu(ciou(b, g, a)) if 0 <= g < count[b] and holds(b, g, a, 0) and holds(b, g, a, 1) else 0

  def alignment(b, g, a):
      return sigmoid(pad(classes, -inf)[b, a, pad(labels, -1)[b, g]]) ** alpha * overlap(b, g, a) ** beta

  # Each box picks its best anchors. One that is picked twice goes to the box that it overlaps most.
  pick[b, g: G, k: top] = argsort((alignment(b, g, a) for a in A), descending=True)[k]
  claims[b: B, a: A] = 0
  claimant[b: B, a: A] = -1
  for b in B:
      for g in G:
          for k in top:
              if overlap(b, g, pick[b, g, k]) > 0:
                  claims[b, pick[b, g, k]] += 1
                  claimant[b, pick[b, g, k]] += g + 1
  owner[b, a] = argmax((overlap(b, g, a) for g in G), default=-1) if claims[b, a] > 1 else claimant[b, a]

  # An anchor's target is its alignment, scaled so that the best of a box's anchors has their best overlap.
  own_overlap[b, a] = overlap(b, owner[b, a], a)
  own_alignment[b, a] = alignment(b, owner[b, a], a)
  best_overlap[b, g: G] = max((own_overlap[b, a] for a in A if owner[b, a] == g), default=0)
  best_alignment[b, g: G] = max((own_alignment[b, a] for a in A if owner[b, a] == g), default=0)
  scale[b, g] = best_overlap[b, g] / (best_alignment[b, g] + 1e-9)
  target[b, a] = detach(own_alignment[b, a] * pad(scale, 0)[b, owner[b, a]])
  total = max(sum(target[b, a] for b in B for a in A), 1)

  # The two whole distances around the true one share its probability.
  goal[b, a, s: 4] = clamp(true_reach(b, owner[b, a], a, s) / strides[a], 0, R - 1.01)
  focal[b, a, s] = normalizer[b, a, s] - sum(relu(1 - abs(r - goal[b, a, s])) * sides[b, a, s, r] for r in R)
  wanted[b, a, c: C] = target[b, a] if c == pad(labels, -1)[b, owner[b, a]] else 0

  box_loss = box_gain / total * sum(
      target[b, a] * (1 - ciou(b, owner[b, a], a)) for b in B for a in A if owner[b, a] >= 0
  )
  class_loss = class_gain / total * sum(
      softplus(classes[b, a, c]) - wanted[b, a, c] * classes[b, a, c] for b in B for a in A for c in C
  )
  side_loss = side_gain / total * sum(
      target[b, a] * mean(focal[b, a, s] for s in 4) for b in B for a in A if owner[b, a] >= 0
  )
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
