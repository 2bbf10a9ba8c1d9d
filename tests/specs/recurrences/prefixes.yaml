doc: Prefix and suffix reductions of every kind.
inputs: {x: "float[B, T]"}
outputs: {product: "float[B, T]", peak: "float[B, T]", soft: "float[B, T]", count: "int[B, T]"}
forward: |
  product[b, t] = prod(x[b, s] for s in range(0, t + 1))
  peak[b, t] = max(x[b, s] for s in range(t, T))
  soft[b, t] = logsumexp(x[b, s] for s in T if s <= t)
  count[b, t] = sum(x[b, s] > 0 for s in range(0, t))
backward: [x]
draw: {x: "uniform(-1.5, 1.5)"}
