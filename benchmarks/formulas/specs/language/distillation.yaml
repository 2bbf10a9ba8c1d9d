doc: The KL divergence of a student's logits from a teacher's.
inputs:
  student: float[T, V]
  teacher: float[T, V]
outputs:
  loss: float[]
forward: |
  zs[t] = logsumexp(student[t, v] / 2 for v in V)
  zt[t] = logsumexp(teacher[t, v] / 2 for v in V)
  lp[t, v] = teacher[t, v] / 2 - zt[t]
  loss = sum(exp(lp[t, v]) * (lp[t, v] - student[t, v] / 2 + zs[t]) for t in T for v in V) / T
backward: [student]
tests:
  tiny: {T: 3, V: 5}
workloads:
  model: {T: 2048, V: 32000, dtype: bfloat16}
