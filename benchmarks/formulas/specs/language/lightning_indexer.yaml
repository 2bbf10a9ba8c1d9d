doc: The scores by which DeepSeek's sparse attention picks keys, a weighted sum over heads of rectified dot products.
inputs:
  q: float[T, H, D]
  k: float[S, D]
  w: float[T, H]
outputs:
  y: float[T, S]
forward: |
  y[t, s] = sum(w[t, h] * relu(sum(q[t, h, d] * k[s, d] for d in D)) for h in H) / sqrt(H * D)
backward: [q, k, w]
tests:
  tiny: {T: 3, S: 5, H: 2, D: 4}
workloads:
  model: {T: 2048, S: 4096, H: 64, D: 128, dtype: bfloat16}
