"""Matrix products: what their compiled code holds, and their results."""

import math
import re

import pytest
from paper_card import PaperCard
from running import SPECS, on_kernel_targets, spec_at, spec_of
from trials import verdict

from codegen.checker.cases import Case
from codegen.frontend import read_spec
from codegen.host.workloads import bind_workload
from codegen.ir.spec import Workload
from codegen.runtime.executors import compile_for, support
from codegen.runtime.passes import Pass, pass_of
from codegen.schedule.device import DEFAULT_CARD

MMA = re.compile(r"\b(?:wgmma\.mma_async|mma)\.sync\.aligned\S*\.(f16|bf16|tf32)\b")
ATOMIC = re.compile(r"\b(?:atom|red)\.")


def linear(rows, inner, columns, dtype, path=SPECS / "linear.yaml"):
    sizes = {"B": (rows,), "K": inner, "N": columns}
    return bind_workload(spec_at(path), Workload("product", sizes, {"activation": "relu"}, dtype))


def conv(batch, channels, side, out, dtype, layout="channels_last", op="conv2d", **params):
    sizes = {"N": batch, "C": channels, "H": side, "W": side, "O": out, "KH": 3, "KW": 3}
    sizes["CG"] = channels // params.get("groups", 1)
    workload = Workload("product", sizes, {"padding": 1, **params}, dtype, layout)
    return bind_workload(spec_at(SPECS / f"{op}.yaml"), workload)


def staged(call, stage, target, absent=()):
    found = pass_of(call, stage, absent=absent)
    return found.staged(found.program(target))


def products(found):
    return [call for call in found.calls if call.source.kernel.matrices]


def compiled(calls, target):
    if lack := support(target)["compile"]:
        pytest.skip(lack)
    return compile_for(target, calls, "sm_90")


@on_kernel_targets
def test_a_convolution_and_what_follows_it_are_one_kernel(target):
    found = staged(conv(64, 64, 56, 64, "bfloat16", op="conv2d_scale_silu"), "forward", target)
    assert len(found.calls) == len(products(found)) == 1
    assert not found.workspace


@on_kernel_targets
@pytest.mark.parametrize(
    ("make", "operands"),
    [(lambda: linear(256, 64, 64, "float16"), "f16"), (lambda: conv(64, 64, 56, 64, "bfloat16"), "bf16")],
    ids=["linear", "conv2d"],
)
def test_the_forward_and_both_gradients_run_on_tensor_cores_without_spills(make, operands, target):
    forward, backward = (products(staged(make(), stage, target)) for stage in ("training", "backward"))
    assert (len(forward), len(backward)) == (1, 2)
    for kernel in compiled(forward + backward, target):
        assert set(MMA.findall(kernel.assembly)) == {operands}
        assert kernel.spilled_bytes == 0
        assert not ATOMIC.search(kernel.assembly)


HUGE = {"linear": lambda: linear(2**19, 4096, 256, "bfloat16"), "conv2d": lambda: conv(2**11, 64, 128, 64, "bfloat16")}


@on_kernel_targets
@pytest.mark.parametrize("name", HUGE)
def test_an_operand_of_2_to_the_31_elements_stays_on_tensor_cores(name, target):
    call = HUGE[name]()
    assert math.prod(call.inputs["x"].shape) == 2**31
    for stage, count in (("training", 1), ("backward", 2)):
        one = pass_of(call, stage)
        for program in (one.program(target), one.late_program(target)):
            assert len(products(one.staged(program))) == count
    one = pass_of(call, "training")
    (kernel,) = compiled(products(one.staged(one.program(target))), target)
    assert set(MMA.findall(kernel.assembly)) == {"bf16"}


@pytest.mark.parametrize("name", HUGE)
def test_a_triton_file_multiplies_an_operand_of_2_to_the_31_elements_as_matrices(name):
    call = HUGE[name]()
    with PaperCard(call.spec, DEFAULT_CARD) as paper:
        launches = [each for stage in ("training", "backward") for each in paper.plan(pass_of(call, stage))]
    assert [each.arguments["INDEX"].name for each in launches if "dot(" in each.kernel.src] == ["int64"] * 3


@on_kernel_targets
def test_float32_uses_no_tf32_unasked(target):
    (kernel,) = compiled(products(staged(linear(16, 64, 16, "float32"), "forward", target)), target)
    assert "tf32" not in MMA.findall(kernel.assembly)


@on_kernel_targets
def test_a_spec_can_ask_for_tf32(tmp_path, target):
    path = tmp_path / "rough.yaml"
    path.write_text((SPECS / "linear.yaml").read_text() + "precision: tf32\n")
    (kernel,) = compiled(products(staged(linear(16, 64, 16, "float32", path), "forward", target)), target)
    assert set(MMA.findall(kernel.assembly)) == {"tf32"}


@on_kernel_targets
def test_a_weight_gradient_is_split_along_its_sum_and_added_up_afterwards(target):
    found = staged(conv(64, 64, 56, 64, "bfloat16"), "backward", target, absent=["d_x", "d_bias"])
    (product,) = products(found)
    written, finishing = set(found.pointers[found.calls.index(product)]), set(found.pointers[-1])
    (partials,) = written & finishing & found.workspace.keys()
    assert "d_weight" in finishing - written
    assert found.workspace[partials].shape[0] >= 16 * 64 * 64 * 3 * 3
    assert not any(ATOMIC.search(kernel.assembly) for kernel in compiled([product, found.calls[-1]], target))


@on_kernel_targets
def test_a_depthwise_convolution_stays_direct(target):
    call = conv(64, 144, 56, 144, "bfloat16", groups=144)
    assert not any(products(staged(call, stage, target)) for stage in ("forward", "backward"))


CALLS = {
    "ragged": lambda: linear(131, 43, 21, "float16"),
    "groups": lambda: conv(1, 32, 5, 48, "bfloat16", groups=2),
    "stride 2": lambda: conv(1, 16, 9, 24, "bfloat16", op="conv2d_scale_silu", stride=2),
    "3 channels": lambda: conv(2, 3, 7, 20, "float32", layout=None),
}


@on_kernel_targets
@pytest.mark.parametrize("name", CALLS)
def test_products_agree_with_the_reference(name, target):
    call = CALLS[name]()
    assert all(products(staged(call, stage, target)) for stage in ("training", "backward"))
    found = verdict(call.spec, Case(name, call.inputs, call.params), target)
    assert found.status == "passed", found.detail


@on_kernel_targets
def test_a_late_product_stops_at_an_odd_number_of_columns(target, tmp_path):
    formula = "y[m, n] = sum(a[m, k] * b[k, n] for k in K)"
    spec = spec_of(tmp_path, "a: float[M, K]; b: float[K, N]", "y: float[M, N]", formula)
    call = bind_workload(spec, Workload("product", {"M": 17, "K": 16, "N": 19}))
    found = verdict(spec, Case("odd", call.inputs, call.params), target, Pass.late_program)
    assert found.status == "passed", found.detail


UNUSED_NANS = {
    "filter": "sum(a[i, k] * sqrt(abs(b[k, j]) * m[k]) for k in K if m[k] > 0)",
    "first term": "sum(a[i, k] * (b[k, j] / k) for k in K if k > 0)",
    "rows": "sum(sqrt(abs(a[i, k]) * m[i]) * b[k, j] for k in K) if m[i] > 0 else 0",
    "columns": "0 if m[j] <= 0 else sum(a[i, k] * sqrt(abs(b[k, j]) * m[j]) for k in K)",
}


@on_kernel_targets
@pytest.mark.parametrize("name", UNUSED_NANS)
def test_a_nan_that_is_passed_over_stays_out_of_a_product(name, target, tmp_path):
    path = tmp_path / "passed_over.yaml"
    path.write_text(
        "inputs:\n  a: float[K, K]\n  b: float[K, K]\n  m: float[K]\noutputs:\n  y: float[K, K]\n"
        f"forward: |\n  y[i, j] = {UNUSED_NANS[name]}\nbackward: [a, b]\n"
    )
    call = bind_workload(read_spec(path), Workload("product", {"K": 20}, {}, "float32"))
    assert all(products(staged(call, stage, target)) for stage in ("training", "backward"))
    found = verdict(call.spec, Case(name, call.inputs, call.params), target)
    assert found.status == "passed", found.detail


def test_a_factor_under_a_gathered_bool_compiles(tmp_path):
    formula = "y[m, n] = sum(a[m, 2 * k] * b[k, n] for k in K if pad(keep, False)[n * N + n, k])"
    spec = spec_of(tmp_path, "a: float[M, 2 * K]; b: float[K, N]; keep: bool[3, K]", "y: float[M, N]", formula)
    call = bind_workload(spec, Workload("product", {"M": 32, "K": 32, "N": 32}))
    (kernel,) = compiled(products(staged(call, "forward", "triton")), "triton")
    assert MMA.search(kernel.assembly)


@on_kernel_targets
def test_a_factor_under_a_gathered_bool_is_right(target, tmp_path):
    formula = "y[m, n] = sum(a[m, 2 * k] * b[k, n] for k in K if keep[(n + 1) % N, k])"
    spec = spec_of(tmp_path, "a: float[M, 2 * K]; b: float[K, N]; keep: bool[N, K]", "y: float[M, N]", formula)
    call = bind_workload(spec, Workload("product", {"M": 32, "K": 40, "N": 24}, dtype="float16"))
    assert products(staged(call, "forward", target))
    found = verdict(spec, Case("masked", call.inputs, call.params), target)
    assert found.status == "passed", found.detail


@pytest.mark.parametrize(("element", "dtype"), [("q[k, n] // 16 % 16 - 8", "float16"), ("q[k, n] // 16", "float32")])
def test_an_integer_is_a_16_bit_factor_only_if_it_fits(element, dtype, tmp_path):
    formula = f"y[m, n] = sum(x[m, k] * ({element}) for k in K)"
    spec = spec_of(tmp_path, "x: float[M, K]; q: int32[K, N]", "y: float[M, N]", formula)
    call = bind_workload(spec, Workload("product", {"M": 64, "K": 64, "N": 64}, dtype="float16"))
    assert [each.source.kernel.factors.dtype for each in products(staged(call, "forward", "cuda"))] == [dtype]
