doc: A random spec, in which an empty axis makes a whole kernel needless.
forward: |
  t0[i0: C, i1: A] = argmax(((min((w for i3 in C for i4 in range(0, clamp(k[i3], 0, A)) if (pad(v, 0.5)[2 * i0 + i4 - 1, i2] > 0.1)), default=0.25) * (w if (i2 + 3 == i0) else w)) for i2 in range(clamp(i1 - 3, 0, A), A)), default=-1)
  t1[i0: B, i1: A] = sum(pad(v, 0)[i0, 3 * i0] for i2 in A)
  t2[i0: C, i1: A] = (min((clamp(pad(t1, 0.5)[i2, A - 1], -0.75, 1.25) for i2 in range(clamp(B - 3 - i1, 0, B), B)), default=0.25) if any((i0 - 2 != i0) for i2 in 3) else max((max((w for i3 in A if (k[i0] < t0[i0, i1])), default=0.25) for i2 in A if (i0 // 2 != i1)), default=0.25))
inputs:
  x: float[C, B, A]
  v: float[B, A]
  w: float[]
  k: int[C]
  m: bool[]
outputs:
  t0: int[C, A]
  t2: float[C, A]
static:
  [A, B]
backward:
  [x, v, w]
