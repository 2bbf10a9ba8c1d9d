"""How formulas of the kinds that users write are cut into kernels. Nothing here is compiled."""

import pytest
from running import SPECS, spec_at, spec_of
from trials import assert_right

import codegen
from codegen.frontend import read_spec
from codegen.host.workloads import bind_workload
from codegen.ir.evaluate import evaluate
from codegen.ir.nodes import Const, Index, Reduce, Symbol
from codegen.ir.op import expressions_of
from codegen.ir.spec import Workload
from codegen.ir.walk import find
from codegen.runtime import planner
from codegen.runtime.arrays import TORCH
from codegen.runtime.passes import pass_of
from codegen.schedule.device import DEFAULT_CARD
from codegen.schedule.shaping.passes import fuse
from codegen.schedule.shaping.split import split_reductions, tile_count
from codegen.schedule.tiling import Tiling
from codegen.tiles.kernel import Var
from codegen.tiles.kernel import statements as all_statements

IMAGE = "float[N, C, H, W]"
CHANNELS_LAST = "layouts:\n  last:\n    x: [0, 2, 3, 1]\n    y: [0, 2, 3, 1]\n"


def staged(spec, stage="forward", layout=None, **sizes):
    workload = Workload("sample", sizes, layout=layout) if sizes else next(iter(spec.workloads.values()))
    return pass_of(bind_workload(spec, workload), stage)


def kernels(one):
    schedule = one.schedule("cuda")
    return split_reductions(fuse(one.op, one.variant, schedule.fusion), schedule).clusters


def shipped(name, stage):
    spec = spec_at(SPECS / f"{name}.yaml")
    return pass_of(staged(spec).call, stage, absent=[f"d_{each}" for each in spec.frozen])


def test_axes_that_are_one_run_of_memory_merge_and_take_the_product_of_their_blocks(tmp_path):
    formula, more = "y[n, c, h, w] = x[n, c, h, w] * scale[c]", "blocks: {forward: {h: 4, w: 16}}\n" + CHANNELS_LAST
    spec = spec_of(tmp_path, f"x: {IMAGE}; scale: float[C]", f"y: {IMAGE}", formula, more)
    for layout, names in ((None, {"n", "c", "h*w"}), ("last", {"n*h*w", "c"})):
        ((_, tiling),) = staged(spec, layout=layout, N=8, C=32, H=7, W=7).schedule("cuda").tilings
        assert {name: block for name, block in tiling.blocks if "*" in name} == {max(names, key=len): 64}
        assert dict(tiling.blocks).keys() == names


@pytest.mark.parametrize("name", ["swiglu", "rope"])
def test_one_thread_computes_its_element_of_both_halves_of_a_row(name):
    (kernel,) = kernels(shipped(name, "backward"))
    assert [store.target.tensor for store in kernel.stores] == ["d_x", "d_x"]


def test_a_bias_gradient_shares_the_pass_that_writes_the_other_gradients():
    first, finish = kernels(shipped("dropout_add", "backward"))
    assert {"d_x", "d_residual"} < {store.target.tensor for store in first.stores}
    assert not first.reduced and [load.tensor for load in finish.loads] == [first.stores[-1].target.tensor]


def test_a_norm_over_groups_is_one_kernel():
    assert len(kernels(shipped("group_norm_silu", "training"))) == 1


@pytest.mark.parametrize(
    ("output", "formula"),
    [
        ("float[B, D]", "y[b, d] = x[b, d] / sum(x[b, k] for k in D)"),
        ("float[]", "y = sum(sqrt(sum(x[b, d] for d in D)) for b in B)"),
        ("int[B]", "y[b] = argmax(x[b, d] for d in D)"),
    ],
)
def test_programs_share_a_long_row_if_there_are_few_rows(output, formula, tmp_path):
    spec = spec_of(tmp_path, "x: float[B, D]", f"y: {output}", formula)
    for rows, is_shared in ((2, True), (4096, False)):
        first = kernels(staged(spec, B=rows, D=2**18))[0]
        assert any(index.name != "b" for index in first.swept) == is_shared


def test_the_backward_of_a_pool_reads_one_byte_for_each_maximum_in_the_layout_of_the_output():
    spec = read_spec(SPECS / "max_pool2d.yaml")
    one = staged(spec, "backward", "channels_last", N=2, C=8, H=6, W=6)
    ((kernel,), (saved,)) = kernels(one), [tensor.name for tensor in one.op.inputs if tensor.saved]
    assert {load.tensor for load in kernel.loads} == {"d_y", saved}
    assert one.views[saved] == one.views["d_y"]._replace(dtype="uint8")


def test_a_strided_window_has_no_wide_integers():
    (launch,) = shipped("max_pool2d", "training").program("cuda").plan.launches
    variables = [each.var for each in all_statements(launch.kernel.body) if isinstance(getattr(each, "var", 0), Var)]
    assert variables and not any(var.wide for var in variables)


def test_swapping_neighbours_needs_no_atomics(tmp_path):
    spec = spec_of(tmp_path, "x: float[2 * D]", "y: float[2 * D]", "y[d] = x[d // 2 * 2 + 1 - d % 2]", "backward: [x]")
    (kernel,) = kernels(staged(spec, "backward", D=64))
    assert not any(store.atomic for store in kernel.stores)


def test_a_scatter_adds_straight_into_a_wide_output():
    assert kernels(shipped("confusion_matrix", "forward"))[-1].stores[0].atomic


@pytest.mark.parametrize(("name", "target"), [("softmax", "cuda"), ("linear", "triton")])
def test_untuned_products_go_to_triton_and_the_rest_to_cuda(name, target, monkeypatch):
    monkeypatch.setattr(planner, "_can_run", lambda target: True)
    op = codegen.load(name, tuned=False)
    assert op._planner._choose(staged(op.spec), TORCH, 0, DEFAULT_CARD)[0] == target


@pytest.mark.parametrize(("element", "targets"), [("tanh(x[m, k])", {"cuda"}), ("x[m, k]", {"cuda", "triton"})])
def test_passes_share_a_target_if_the_backward_computes_a_maximum_again(element, targets, tmp_path, monkeypatch):
    monkeypatch.setattr(planner, "_can_run", lambda target: True)
    monkeypatch.setattr(planner, "_likely_faster", lambda one, *_: "triton" if one.stage == "backward" else "cuda")
    spec = spec_of(tmp_path, "x: float[M, K]", "y: float[M]", f"y[m] = max({element} for k in K)", "backward: [x]\n")
    choose = codegen.load(spec.path)._planner._choose
    assert {
        choose(staged(spec, stage, M=8, K=8), TORCH, 0, DEFAULT_CARD)[0] for stage in ("training", "backward")
    } == targets


def test_a_loop_inside_a_kernel_never_runs_over_one_of_its_axes(tmp_path):
    formula = "y[i: N] = sum(x[j] * x[i - j] for j in range(i))\nt = max(x[j] for i in N for j in range(i))"
    (kernel,) = kernels(
        staged(spec_of(tmp_path, "x: float[N]", "y: float[N]; t: float[]", formula, "static: [N]"), N=8)
    )
    assert len(kernel.reductions) == 2
    assert all(set(node.indices).isdisjoint(kernel.axes) for node in kernel.reductions)


def test_the_backward_never_scatters_an_output_again(tmp_path):
    """Atomics would add in another order, and then no element would equal the saved maximum."""
    formula = "total[k: 8] = 0.0\nfor i in N:\n    total[bin[i]] += x[i]\ntop = max(total[k] for k in 8)"
    spec = spec_of(tmp_path, "x: float[N]; bin: int[N]", "total: float[8]; top: float[]", formula, "backward: [x]\n")
    assert not any(each.scatters for each in staged(spec, "backward", N=100).op.definitions)


REFLECTED = "abs(i - p) if i - p < N else 2 * N - 2 - (i - p)"
READS = {
    "roll": ("N", "y[i] = x[(i - p) % N]", 0),
    "circular padding": ("N + 2 * p", "y[i] = x[(i - p) % N]", 1),
    "reflection": ("N + 2 * p", f"y[i] = x[{REFLECTED}]", 1),
    "transposed": ("N", "y[i] = sum(pad(x, 0)[(i - k) // 2] for k in p if (i - k) % 2 == 0)", 1),
    "temporary": ("N", "at[i: N] = N - 1 - i\ny[i] = x[at[i]]", 0),
    "columns": ("p * M", "y[i] = x[i % M + i // M]", 1),
    "any stride": ("M", "y[i] = sum(pad(x, 0)[i * step + k] for k in p)", 2),
    "adaptive": ("p", "y[i] = sum(x[k] for k in range(floor(i * N / p), ceil((i + 1) * N / p)))", 1),
}


@pytest.mark.parametrize(("length", "formula", "loops"), READS.values(), ids=READS)
def test_a_gradient_visits_only_the_few_results_that_read_its_element(length, formula, loops, tmp_path):
    more = "params: {p: int, step: int = 2}\nrequire: [0 < p < N]\nsizes: {M: N - p + 1}\nbackward: [x]\n"
    spec = spec_of(tmp_path, "x: float[N]", f"y: float[{length}]", formula, more)
    call = bind_workload(spec, Workload("sample", {"N": 4096}, {"p": 3}))
    backward = pass_of(call, "backward")
    assert not any(each.scatters for each in backward.op.definitions)
    indices = [index for node in find(Reduce, *expressions_of(backward.op.definitions)) for index in node.indices]
    assert len(indices) == loops
    assert all(evaluate(index.extent, backward.values) <= 3 for index in indices if index.extent.on_host)


@pytest.mark.parametrize("subscript", ["start[i] + k", "int(i * 0.7) + k", "(i * 2654435761 + k) % N"])
def test_a_gradient_scatters_if_each_element_would_have_to_try_every_result(subscript, tmp_path):
    formula = f"y[i] = sum(pad(x, 0)[{subscript}] for k in 2)"
    spec = spec_of(tmp_path, "x: float[N]; start: int[M]", "y: float[M]", formula, "backward: [x]\n")
    assert staged(spec, "backward", N=64, M=64).op.definitions[-1].scatters


@pytest.mark.parametrize(("static", "has_atomics"), [("static: [K]", False), ("", True)])
def test_a_written_scatter_over_a_short_window_is_a_gather(static, has_atomics, tmp_path):
    formula = "y[m] = 0\nfor k in K:\n    for i in N:\n        y[i + k] += x[i] * w[k]"
    spec = spec_of(tmp_path, "x: float[N]; w: float[K]", "y: float[N + K]", formula, static)
    assert any(store.atomic for each in kernels(staged(spec, N=999, K=9)) for store in each.stores) == has_atomics


def test_a_range_that_varies_leaves_the_other_axes_of_its_sum_to_the_threads(tmp_path):
    spec = spec_of(tmp_path, "x: float[N, D]", "y: float[N]", "y[i] = sum(x[j, d] for j in range(i) for d in D)")
    assert [row.name for row in kernels(staged(spec, N=4096, D=128))[0].reduced] == ["d"]


def test_a_scale_for_each_block_is_found_and_used_in_one_kernel(tmp_path):
    formula = "top[m, g: G] = max(abs(x[m, g * 32 + j]) for j in 32)\ny[m, k] = x[m, k] / top[m, k // 32]"
    spec = spec_of(tmp_path, "x: float[M, K]", "y: float[M, K]", formula, "sizes: {G: K // 32}")
    assert len(kernels(staged(spec, M=4096, K=4096))) == 1


@pytest.mark.parametrize(("function", "count"), [("x[i] ** p * tanh(x[i])", 2), ("sigmoid(x[i])", 1)])
def test_a_window_computes_only_cheap_values_again_for_each_tap(function, count, tmp_path):
    formula = f"t[i] = {function}\ny[i] = sum(pad(t, 0)[i + k] for k in 5)"
    spec = spec_of(tmp_path, "x: float[N]", "y: float[N]", formula, "params: {p: float = 0.75}")
    assert len(kernels(staged(spec, N=2**20))) == count


@pytest.mark.parametrize(("length", "is_wide"), [(4096, False), (2**20, True)])
def test_positions_take_32_bits_where_the_sizes_allow_it(length, is_wide, tmp_path):
    spec = spec_of(tmp_path, "x: float[B, N]; like: float[M]", "y: float[B, M]", "y[b, i] = x[b, i * N // M]")
    (launch,) = staged(spec, B=2, N=length, M=length).program("cuda").plan.launches
    statements = all_statements(launch.kernel.body)
    assert any(each.var.wide for each in statements if isinstance(getattr(each, "var", 0), Var)) == is_wide


@pytest.mark.parametrize(
    ("length", "formula"),
    [("1", "y[k, i] = pad(x, 0)[i % H * 2 + i // H]"), ("H", "y[k, i] = pad(x, 0)[start[i] + k]")],
    ids=["interleaving", "tap first"],
)
def test_no_long_index_is_left_to_be_tried(length, formula, tmp_path):
    more = "sizes:\n  H: (N + 1) // 2\nbackward: [x]\n"
    spec = spec_of(tmp_path, "x: float[N]; start: int[N]", f"y: float[{length}, N]", formula, more)
    assert staged(spec, "backward", N=64).op.definitions[-1].scatters


def test_a_written_scatter_by_data_keeps_its_atomics(tmp_path):
    formula = "y[m] = 0\nfor a in 16:\n    for k in 2:\n        y[start[a] + k] += x[k]"
    spec = spec_of(tmp_path, "x: float[2]; start: int[16]; like: float[N]", "y: float[N]", formula)
    assert kernels(staged(spec, N=2**20))[-1].stores[0].atomic


@pytest.mark.parametrize(("p", "is_wide"), [(2, False), (2**30 - 1, True)])
def test_a_param_that_is_an_offset_and_a_length_counts_as_both(p, is_wide, tmp_path):
    formula = "y[i] = sum(pad(x, 0)[2 * j + p] for j in p)"
    spec = spec_of(tmp_path, "x: float[N]", "y: float[N]", formula, "params:\n  p: int = 2\n")
    one = pass_of(bind_workload(spec, Workload("sample", {"N": 4096}, {"p": p})), "forward")
    statements = all_statements(one.program("cuda").plan.launches[0].kernel.body)
    assert any(each.var.wide for each in statements if isinstance(getattr(each, "var", 0), Var)) == is_wide


def test_a_literal_extent_within_any_late_block_is_one_tile():
    tiling = Tiling((("i", Symbol("BLOCK_I", least=4, most=64)),), 4, 1, 0)
    assert tile_count([Index("i", Const(3))], tiling) is Const(1)


@pytest.mark.parametrize("target", ["triton", "cuda"])
def test_counts_along_both_axes_of_a_test_of_integers(tmp_path, target):
    forward = "row[i: N] = sum(1 for j in N if abs(j - i) <= k[j])\n"
    forward += "column[j: N] = sum(1 for i in N if row[i] > 2 and abs(i - j) <= k[i])"
    more = "draw: {k: 'integers(-1, 5)'}\ntests: {a: {N: 37}}"
    assert_right(spec_of(tmp_path, "k: int[N]", "row: int[N]; column: int[N]", forward, more), target)
