doc: Each node adds to its parent's value, where data says which earlier node that is.
inputs: {x: "float[N, D]", parent: "int[N]"}
outputs: {y: "float[N, D]"}
forward: |
  for n in N:
      y[n, d] = x[n, d] + (0.5 * y[parent[n], d] if 0 <= parent[n] < n else 0)
backward: [x]
draw: {parent: "integers(-1, N)"}
