doc: A state of two numbers that read each other, with local names.
inputs: {angle: "float[T]", x: "float[T, D]"}
outputs: {re: "float[T, D]", im: "float[T, D]"}
forward: |
  for t in T:
      c = cos(angle[t]) / 2
      s = sin(angle[t]) / 2
      re[t, d] = c * pad(re, 0)[t - 1, d] - s * pad(im, 0)[t - 1, d] + x[t, d]
      im[t, d] = s * pad(re, 0)[t - 1, d] + c * pad(im, 0)[t - 1, d]
backward: [angle, x]
