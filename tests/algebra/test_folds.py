"""What the rewriting before autodiff may drop, and what it must keep."""

import numpy as np
from running import Runner, assert_close, on_all_routes, spec_of

from codegen.algebra.folds import forward_in_folds
from codegen.algebra.shifts import leaves_outputs_alone
from codegen.ir.reductions import lift_reductions

PAIRS = "s[i, j] = sum(a[i, d] * b[j, d] for d in D)\nm[i] = max(s[i, j] for j in N)\n"
INPUTS = "a: float[N, D]; b: float[N, D]"


def op_of(folder, last):
    return spec_of(folder, INPUTS, "y: float[N]", PAIRS + last, "backward: [a, b]").op({})


def test_a_maximum_needs_no_gradient_only_if_it_cancels(tmp_path):
    def cancels(last):
        op = lift_reductions(op_of(tmp_path, last))
        return leaves_outputs_alone(op, next(each for each in op.definitions if each.name == "m"))

    assert cancels("y[i] = m[i] + log(sum(exp(s[i, j] - m[i]) for j in N))")
    assert not cancels("y[i] = log(sum(exp(s[i, j] - m[i]) for j in N))")
    assert not cancels("y[i] = 2 * m[i] + log(sum(exp(s[i, j] - m[i]) for j in N))")


def test_a_layers_activations_are_not_pairwise(tmp_path):
    assert "s" in forward_in_folds(op_of(tmp_path, "y[i] = m[i]")).pairwise
    formula = "h[t, n] = sum(x[t, k] * w[n, k] for k in K)\ny[t] = sum(relu(h[t, n]) for n in N)"
    assert not forward_in_folds(
        spec_of(tmp_path, "x: float[T, K]; w: float[N, K]", "y: float[T]", formula).op({})
    ).pairwise


@on_all_routes
def test_a_nan_that_only_unused_rows_of_a_product_read_reaches_no_other(tmp_path, target):
    formula = "t[i, n] = sum(a[i, k] * b[k, n] for k in K if k <= i)\ny[i, n] = t[i, n] if i < 20 else 0"
    spec = spec_of(tmp_path, "a: float[K, K]; b: float[K, N]", "y: float[K, N]", formula)
    a, b = np.random.default_rng(0).standard_normal((2, 32, 32), np.float32)
    expected = np.tril(a) @ b * (np.arange(32) < 20)[:, None]
    b[20:] = np.nan
    assert_close(Runner(spec.path, target)(a, b), expected)
