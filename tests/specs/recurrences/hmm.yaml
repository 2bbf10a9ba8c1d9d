doc: The forward algorithm of a hidden Markov model, for sequences of different lengths.
inputs: {emission: "float[B, T, K]", transition: "float[K, K]", length: "int[B]"}
outputs: {likelihood: "float[B]"}
forward: |
  for t in T:
      alpha[b, t, j] = emission[b, t, j] + (logsumexp(alpha[b, t - 1, i] + transition[i, j] for i in K) if t > 0 else 0)
  likelihood[b] = logsumexp(pad(alpha, 0)[b, length[b] - 1, j] for j in K)
backward: [emission, transition]
draw: {length: "integers(0, T + 1)"}
