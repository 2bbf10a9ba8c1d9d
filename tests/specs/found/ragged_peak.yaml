doc: Maxima of sums that have no shape. The backward adds them up again, and must get the same bits.
inputs:
  query: float[B, D]
  words: float[B, N, D]
  length: int[B]
outputs:
  best: float[B]
  first: float[B]
forward: |
  def score(b, n):
      return sum(query[b, d] * words[b, n, d] for d in D)
  count[b] = clamp(length[b], 0, N)
  best[b] = max((score(b, n) for n in range(count[b])), default=0.0)
  first[b] = min((sum(words[b, n, d] ** 2 for d in range(n, D)) for n in range(count[b])), default=0.0, ties="first")
backward: [query, words]
draw:
  length: integers(1, 3)
tests:
  long_sums: {B: 4, N: 3, D: 24}
