doc: One decoding step of Gated DeltaNet, which decays each head's state, corrects it at the key and reads it at the query.
inputs:
  state: float[B, H, K, V]
  q: float[B, H, K]
  k: float[B, H, K]
  v: float[B, H, V]
  gate: float[B, H]
  beta: float[B, H]
outputs:
  y: float[B, H, V]
  updated: float[B, H, K, V]
forward: |
  qn[b, h, i] = q[b, h, i] * rsqrt(sum(q[b, h, e] ** 2 for e in K) + 1e-6)
  kn[b, h, i] = k[b, h, i] * rsqrt(sum(k[b, h, e] ** 2 for e in K) + 1e-6)
  kept[b, h, i, j] = exp(-softplus(gate[b, h])) * state[b, h, i, j]
  delta[b, h, j] = sigmoid(beta[b, h]) * (v[b, h, j] - sum(kept[b, h, i, j] * kn[b, h, i] for i in K))
  updated[b, h, i, j] = kept[b, h, i, j] + kn[b, h, i] * delta[b, h, j]
  y[b, h, j] = sum(updated[b, h, i, j] * qn[b, h, i] for i in K) / sqrt(K)
tests:
  tiny: {B: 2, H: 2, K: 3, V: 4}
workloads:
  model: {B: 128, H: 32, K: 128, V: 128, dtype: float32}
