doc: The best path through a chain, forwards for its score and backwards for its tags.
inputs: {emission: "float[B, T, K]", transition: "float[K, K]"}
require: [T >= 1]
outputs: {score: "float[B]", tag: "int[B, T]"}
forward: |
  for t in T:
      best[b, t, j] = emission[b, t, j] + (max(best[b, t - 1, i] + transition[i, j] for i in K) if t > 0 else 0)
  score[b] = max(best[b, T - 1, j] for j in K)
  for t in reversed(T):
      tag[b, t] = argmax(best[b, t, i] + (pad(transition, 0)[i, tag[b, t + 1]] if t < T - 1 else 0) for i in K)
backward: [emission, transition]
