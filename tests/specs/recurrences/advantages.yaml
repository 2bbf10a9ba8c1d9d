doc: Generalised advantage estimation, which runs backwards and starts again where an episode ends.
inputs: {reward: "float[B, T]", value: "float[B, T]", done: "bool[B, T]"}
params: {gamma: float = 0.99, lam: float = 0.95}
outputs: {advantage: "float[B, T]"}
forward: |
  for t in reversed(T):
      error[b, t] = reward[b, t] + (0 if done[b, t] else gamma * pad(value, 0)[b, t + 1]) - value[b, t]
      advantage[b, t] = error[b, t] + (0 if done[b, t] else gamma * lam * pad(advantage, 0)[b, t + 1])
backward: [reward, value]
