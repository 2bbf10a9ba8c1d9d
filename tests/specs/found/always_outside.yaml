doc: A random spec, with a padded read that is always outside.
forward: |
  t0[i0: 2, i1: B] = (mean((max(pad(w, 0.5)[B - 2 - i0], x[i1, i3, i2]) for i2 in A for i3 in range(clamp((i1 + 1) // 2 - 1, 0, C), C) if (A - 1 == i0)), default=0.25) if any(pad(m, False)[i2 + i0, C - 3 - i2] for i2 in B) else sum(relu(pad(w, 0)[k[i0, i2]]) for i2 in B if pad(m, False)[pad(k, 1)[i0, B - 1], i0 - 3]))
  t1[i0: A] = min(pad(x, 0.5)[i0 + i0, i0 % 3, i0], mean((pad(t0, 0)[pad(k, 1)[i1 // 3, 0], B - 2 - i0] for i1 in A), default=0.25))
inputs:
  x: float[B, C, A]
  v: float[3]
  w: float[B]
  k: int[2, B]
  m: bool[C, C]
outputs:
  t1: float[A]
static:
  []
backward:
  [x, v, w]
