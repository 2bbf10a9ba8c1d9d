doc: The soft nearest neighbour loss, by cosine similarity. A point that is alone in its class adds nothing.
inputs:
  x: float[N, D]
  label: int[N]
params:
  temperature: float = 0.2
require: [temperature > 0]
outputs:
  loss: wide[]
forward: |
  length[i] = sqrt(sum(x[i, d] ** 2 for d in D) + 1e-6)
  s[i, j] = sum(x[i, d] * x[j, d] for d in D) / (length[i] * length[j] * temperature)
  alike[i, j] = j != i and label[j] == label[i]
  own[i] = logsumexp(s[i, j] for j in N if alike[i, j])
  every[i] = logsumexp(s[i, j] for j in N if j != i)
  loss = sum(every[i] - own[i] for i in N if any(alike[i, j] for j in N)) / N
backward: [x]
draw:
  label: integers(0, 10)
tests:
  small: {N: 45, D: 24}
  tiles: {N: 300, D: 128, dtype: bfloat16}
