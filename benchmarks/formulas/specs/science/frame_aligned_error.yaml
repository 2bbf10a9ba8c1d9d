doc: AlphaFold's FAPE, the mean clamped distance between predicted and true atoms as seen from each frame.
inputs:
  rotation: float[B, R, 3, 3]
  origin: float[B, R, 3]
  atom: float[B, A, 3]
  true_rotation: float[B, R, 3, 3]
  true_origin: float[B, R, 3]
  true_atom: float[B, A, 3]
outputs:
  loss: float[B]
forward: |
  seen[b, r, a, i] = sum(rotation[b, r, j, i] * (atom[b, a, j] - origin[b, r, j]) for j in 3)
  truth[b, r, a, i] = sum(true_rotation[b, r, j, i] * (true_atom[b, a, j] - true_origin[b, r, j]) for j in 3)
  distance[b, r, a] = sqrt(sum((seen[b, r, a, i] - truth[b, r, a, i]) ** 2 for i in 3) + 1e-4)
  loss[b] = mean(min(distance[b, r, a], 10) for r in R for a in A) / 10
backward: [rotation, origin, atom]
draw:
  rotation: uniform(-0.8, 0.8)
  true_rotation: uniform(-0.8, 0.8)
tests:
  tiny: {B: 2, R: 4, A: 5}
workloads:
  model: {B: 1, R: 3072, A: 5376, dtype: float32}
