doc: GRPO's clipped loss, with rewards normalised in each group and a penalty for leaving the reference.
inputs:
  new: float[B, G, T]
  old: float[B, G, T]
  reference: float[B, G, T]
  reward: float[B, G]
  mask: bool[B, G, T]
outputs:
  loss: float[]
forward: |
  m[b] = mean(reward[b, g] for g in G)
  spread[b] = sqrt(sum((reward[b, g] - m[b]) ** 2 for g in G) / (G - 1))
  advantage[b, g] = (reward[b, g] - m[b]) / (spread[b] + 1e-4)
  ratio[b, g, t] = exp(new[b, g, t] - old[b, g, t])
  gap[b, g, t] = reference[b, g, t] - new[b, g, t]
  gain[b, g, t] = min(ratio[b, g, t] * advantage[b, g], clamp(ratio[b, g, t], 0.8, 1.2) * advantage[b, g])
  total[b, g] = sum(0.04 * (exp(gap[b, g, t]) - gap[b, g, t] - 1) - gain[b, g, t] for t in T if mask[b, g, t])
  loss = mean(total[b, g] / max(sum(mask[b, g, t] for t in T), 1) for b in B for g in G)
backward: [new]
draw:
  new: normal(-2, 0.1)
  old: normal(-2, 0.1)
  reference: normal(-2, 0.3)
tests:
  tiny: {B: 2, G: 3, T: 7}
workloads:
  model: {B: 64, G: 16, T: 3000, dtype: float32}
