doc: Counts the pixels of each true class by the class that scores best. A label that is no class is not counted.
inputs:
  scores: float[N, C, *S]
  label: int[N, *S]
outputs:
  counts: int[C, C]
forward: |
  best[n, *s] = argmax(scores[n, c, *s] for c in C)
  counts[t, p] = 0
  for n in N:
      for s in S:
          counts[label[n, *s], best[n, *s]] += 1
draw:
  label: integers(-1, C)
workloads:
  segmentation: {N: 16, C: 21, S: [512, 512]}
