doc: A sort inside a recurrence.
inputs: {score: "float[B, T, V]"}
params: {beams: int = 2}
require: [beams >= 1, V >= 1]
outputs: {best: "float[B, T, beams]"}
forward: |
  for t in T:
      grown[b, t, c: beams * V] = pad(best, 0)[b, t - 1, c // V] * 0.75 + score[b, t, c % V] - c / V
      pick[b, t, k: beams] = argsort((grown[b, t, c] for c in beams * V), descending=True)[k]
      best[b, t, k] = grown[b, t, pick[b, t, k]]
backward: [score]
