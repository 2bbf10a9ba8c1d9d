doc: A ranking loss, which takes a suffix reduction along an order.
inputs: {score: "float[B, N]", label: "int[B, N]"}
outputs: {loss: "float[B]"}
forward: |
  s[b, k] = score[b, argsort((label[b, n] for n in N), descending=True)[k]]
  loss[b] = sum(logsumexp(s[b, j] for j in range(k, N)) - s[b, k] for k in N)
backward: [score]
