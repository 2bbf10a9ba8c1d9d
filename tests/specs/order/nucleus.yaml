doc: The sorted probabilities that make up the top share of each row.
inputs: {p: "float[B, V]"}
params: {share: float = 0.9}
outputs: {kept: "float[B, V]"}
forward: |
  ranked[b, k] = p[b, argsort((p[b, v] for v in V), descending=True)[k]]
  kept[b, k] = ranked[b, k] if sum(ranked[b, j] for j in range(0, k)) < share else 0
backward: [p]
draw: {p: "uniform(0, 0.2)"}
