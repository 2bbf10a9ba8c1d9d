doc: HSTU's causal attention over each user's history, with a SiLU in place of the softmax and a bias for each distance.
inputs:
  q: float[B, T, H, D]
  k: float[B, T, H, D]
  v: float[B, T, H, D]
  bias: float[T]
  length: int[B]
outputs:
  y: float[B, T, H, D]
forward: |
  score[b, h, t, s] = sum(q[b, t, h, d] * k[b, s, h, d] for d in D) / sqrt(D)
  y[b, t, h, d] = sum(
      silu(score[b, h, t, s] + bias[t - s]) * v[b, s, h, d] for s in T if s <= t and t < length[b]
  ) / T
backward: [q, k, v, bias]
draw:
  bias: normal(0, 0.2)
  length: integers(T // 2, T + 1)
tests:
  tiny: {B: 3, T: 6, H: 2, D: 3}
workloads:
  model: {B: 32, T: 1024, H: 4, D: 64, dtype: bfloat16}
