doc: Late interaction. Each token of a query takes its best match in a document, and the matches add up.
inputs:
  query: float[A, T, D]
  document: float[B, S, D]
outputs:
  score: float[A, B]
forward: |
  similarity[a, b, i, j] = sum(query[a, i, d] * document[b, j, d] for d in D)
  score[a, b] = sum(max(similarity[a, b, i, j] for j in S) for i in T)
backward: [query, document]
tests:
  small: {A: 1, B: 2, T: 37, S: 45, D: 16}
  tiles: {A: 2, B: 3, T: 200, S: 300, D: 96, dtype: float16}
