"""Small specs that the tests of binding, running and building share."""

import textwrap

from codegen.frontend import read_spec

TEXTS = {
    "moments": """
        inputs:
          x: float[*B, D]
          weight: float[D] = 1
        outputs:
          total: float[*B]
          squares: float[*B, D]
          best: int[*B]
        forward: |
          total[*b] = sum(x[*b, d] * weight[d] for d in D)
          squares[*b, d] = x[*b, d] ** 2
          best[*b] = argmax(x[*b, d] for d in D)
        backward: [x, weight]
    """,
    "gated": """
        inputs:
          x: float[N, 2 * D]
        params:
          gain: float
          second_gain: float = gain
          flip: bool = false
        outputs:
          y: float[N, D]
        forward: |
          if flip:
              y[n, d] = gain * x[n, d + D] + second_gain * x[n, d]
          else:
              y[n, d] = gain * x[n, d] + second_gain * x[n, d + D]
        backward: [x]
    """,
    "lookup": """
        inputs:
          table: float[V, D]
          index: int[N]
        outputs:
          y: float[N, D]
        forward: |
          y[n, d: D] = pad(table, 0)[index[n], d]
        backward: [table]
    """,
    "accumulate": """
        inputs:
          total: float[N]
          x: float[N]
        outputs:
          new_total: float[N]
          y: float[N]
        inplace: {new_total: total}
        forward: |
          new_total[n] = total[n] + x[n]
          y[n] = total[n] * x[n]
        backward: [x]
    """,
    "tracking": """
        inputs:
          average: float[N]
          x: float[N]
        outputs:
          new_average: float[N]
          y: float[N]
        inplace: {new_average: average}
        forward: |
          new_average[n] = detach((average[n] + x[n]) / 2)
          y[n] = x[n] ** 2
        backward: [x]
    """,
    "learnable": """
        inputs:
          x: float[N]
          w: float[N]
        params:
          learn: bool = false
        outputs:
          y: float[N]
        forward: |
          y[n] = x[n] * w[n]
        backward: |
          d_x[n] = d_y[n] * w[n]
          if learn:
              d_w[n] = d_y[n] * x[n]
    """,
    "projection": """
        inputs:
          x: float[M, K]
          weight: float[N, K]
        outputs:
          y: float[M, N]
        forward: |
          y[m, n] = sum(x[m, k] * weight[n, k] for k in K)
        backward: [x, weight]
    """,
    "reverse": """
        inputs:
          x: any[N]
        outputs:
          y: dtype(x)[N]
        forward: |
          y[n] = x[N - 1 - n]
    """,
}


def write_spec(folder, name, text=None):
    path = folder / f"{name}.yaml"
    path.write_text(textwrap.dedent(TEXTS[name] if text is None else text), encoding="utf-8")
    return path


def example(folder, name, text=None):
    return read_spec(write_spec(folder, name, text))
