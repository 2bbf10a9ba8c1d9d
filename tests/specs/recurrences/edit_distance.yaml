doc: Levenshtein's distance, in integers.
inputs: {a: "int[B, N]", c: "int[B, M]"}
outputs: {distance: "int[B]"}
forward: |
  for i in N + 1:
      for j in M + 1:
          d[b, i, j] = i + j if i == 0 or j == 0 else min(
              d[b, i - 1, j] + 1, d[b, i, j - 1] + 1, d[b, i - 1, j - 1] + (a[b, i - 1] != c[b, j - 1])
          )
  distance[b] = d[b, N, M]
draw: {a: "integers(0, 3)", c: "integers(0, 3)"}
