doc: The place of each element, by a sort of an order.
inputs: {x: "float[B, N]"}
outputs: {rank: "int[B, N]", again: "int[B, N]"}
forward: |
  order[b, k] = argsort(x[b, n] for n in N)[k]
  rank[b, n] = argsort(order[b, k] for k in N)[n]
  again[b, n] = 0
  for b in B:
      for k in N:
          again[b, order[b, k]] += k
