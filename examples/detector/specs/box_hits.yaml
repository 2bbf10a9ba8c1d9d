doc: >
  Counts hits, detections and true boxes. A detection is a box that scores `obj_thresh` or more.
  Each true box claims the detection that overlaps it most, if by `iou_thresh` or more. A hit is a claimed detection.
use: [box_iou]
inputs:
  boxes: float[B, P, 4]
  scores: float[B, P]
  truth: float[B, G, 4]
  mask: float[B, G]
params:
  obj_thresh: float = 0.3
  iou_thresh: float = 0.5
outputs:
  counts: int32[3]
forward: |
  overlap = box_iou(boxes, truth)
  detected[b, p] = scores[b, p] >= obj_thresh
  claim[b, g] = argmax((overlap[b, p, g] for p in P if detected[b, p] and overlap[b, p, g] >= iou_thresh), default=-1)
  hit[b, p: P] = any(mask[b, g] >= 0.5 and claim[b, g] == p for g in G)
  hits = sum(int(hit[b, p]) for b in B for p in P)
  detections = sum(int(detected[b, p]) for b in B for p in P)
  truths = sum(int(mask[b, g] >= 0.5) for b in B for g in G)
  counts[k] = hits if k == 0 else detections if k == 1 else truths
draw:
  boxes: uniform(0, 1)
  scores: uniform(0, 1)
  truth: uniform(0, 1)
  mask: choice(0, 1)
