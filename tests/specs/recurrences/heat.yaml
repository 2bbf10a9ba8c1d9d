doc: Steps of diffusion on a grid.
inputs: {start: "float[H, W]", source: "float[T]"}
params: {rate: float = 0.2}
require: [T >= 1]
outputs: {end: "float[H, W]"}
forward: |
  for t in T:
      old[t, y, x] = u[t - 1, y, x] if t > 0 else start[y, x]
      u[t, y, x] = source[t] + (1 - 4 * rate) * old[t, y, x] + rate * (
          pad(old, 0)[t, y - 1, x] + pad(old, 0)[t, y + 1, x] + pad(old, 0)[t, y, x - 1] + pad(old, 0)[t, y, x + 1]
      )
  end[y, x] = u[T - 1, y, x]
backward: [start, source]
