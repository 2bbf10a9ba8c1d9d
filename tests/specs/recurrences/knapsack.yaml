doc: The best value within each capacity. Data says which element of the last step is read.
inputs: {value: "float[N]", weight: "int[N]"}
params: {room: int = 9}
require: [room >= 0]
outputs: {y: "float[room]"}
forward: |
  for n in N:
      best[n, c: room] = max(pad(best, 0)[n - 1, c], value[n] + pad(best, 0)[n - 1, c - weight[n]] if weight[n] <= c else 0)
  y[c] = pad(best, 0)[N - 1, c]
backward: [value]
draw: {weight: "integers(1, 5)"}
