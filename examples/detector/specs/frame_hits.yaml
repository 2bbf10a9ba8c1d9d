doc: Counts hits, detections and frames that have a box. A detection is a frame whose guess is `obj_thresh` or more.
inputs:
  guess: float[B]
  count: float[B]
params:
  obj_thresh: float = 0.3
outputs:
  counts: int32[3]
forward: |
  hits = sum(int(guess[b] >= obj_thresh and count[b] > 0) for b in B)
  detections = sum(int(guess[b] >= obj_thresh) for b in B)
  truths = sum(int(count[b] > 0) for b in B)
  counts[k] = hits if k == 0 else detections if k == 1 else truths
draw:
  count: choice(0, 1, 2)
