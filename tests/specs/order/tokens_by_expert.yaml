doc: A stable sort of integers, with the padding last.
inputs: {expert: "int[N]"}
outputs: {token: "int[N]"}
forward: |
  token[k] = argsort((expert[n] for n in N if expert[n] >= 0), descending=True, default=-1)[k]
draw: {expert: "integers(-1, 4)"}
