"""Products that fill a card: tiles that descriptors move, warp groups, and the pairs of the CUDA target."""

import re
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from running import ROOT, SPECS, Runner, floats, shipped, spec_at, spec_of
from trials import assert_right, by_default

from codegen.checker.cases import workload_case
from codegen.checker.routes import run_loaded
from codegen.checker.trial import prepare
from codegen.frontend import read_spec
from codegen.host.workloads import bind_workload
from codegen.ir.spec import Workload
from codegen.pipeline import BACKENDS
from codegen.runtime.executors import compile_for, support
from codegen.runtime.executors.interface import KernelFault
from codegen.runtime.passes import Pass, pass_of
from codegen.schedule.device import CARDS, DEFAULT_CARD
from codegen.schedule.search import cost
from codegen.schedule.shaping import chunks

ATTENTION = ROOT / "tests/specs/attention"
LARGE = Workload("large", {"B": (1672,), "K": 264, "N": 1096}, dtype="bfloat16")


def calls(spec, workload, stage, target, card=DEFAULT_CARD):
    one = pass_of(bind_workload(spec, workload), stage)
    return one.staged(one.program(target, one.schedule(target, card=card))).calls


def assembly(found, target, architecture="sm_90"):
    if lack := support(target)["compile"]:
        pytest.skip(lack)
    return [each.assembly for each in compile_for(target, found, architecture)]


@pytest.mark.parametrize("target", ["triton", "cuda"])
def test_a_large_product_takes_hoppers_instructions(target):
    (text,) = assembly(calls(shipped("linear"), LARGE, "forward", target), target)
    assert "cp.async.bulk.tensor" in text and "wgmma.mma_async" in text


@pytest.mark.parametrize("architecture", ["sm_75", "sm_100"])
def test_a_loading_group_compiles_for_cards_without_a_copy_engine(architecture):
    (text,) = assembly(calls(shipped("linear"), LARGE, "forward", "cuda"), "cuda", architecture)
    assert "volatile" in text and "cp.async.bulk" not in text


@pytest.mark.parametrize(("sizes", "card"), [({"B": (8,)}, "sm_90"), ({}, "sm_80")])
def test_few_rows_and_older_cards_take_no_descriptors(sizes, card):
    found = calls(shipped("linear"), replace(LARGE, sizes=LARGE.sizes | sizes), "forward", "triton", CARDS[card])
    assert not any("descriptor" in each.source.text for each in found)


def on_two_multiprocessors(one, target, program=Pass.program):
    return program(one, target, one.schedule(target, card=replace(DEFAULT_CARD, multiprocessors=2)))


@pytest.mark.parametrize("target", ["triton", "cuda"])
@pytest.mark.parametrize("sizes", [{"B": (136,), "K": 264, "N": 184}, {"B": (139,), "K": 261, "N": 179}])
def test_tiles_that_descriptors_move_are_right_where_they_hang_over(sizes, target):
    small, spec = replace(LARGE, sizes=sizes), shipped("linear")
    one = pass_of(bind_workload(spec, small), "forward")
    assert one.staged(on_two_multiprocessors(one, target)).calls[-1].source.kernel.has_boxes
    assert_right(spec, target, on_two_multiprocessors, workload=small)


@pytest.mark.parametrize(
    ("removed", "symptom"),
    [
        ("signals().full[stage].await(round + 1);", "should be|order of the warps"),
        ("signals().empty[stage].await(round);", "should be|order of the warps"),
        (", arrive()", "never comes"),
    ],
)
def test_the_emulator_sees_a_fault_in_a_channel(removed, symptom, monkeypatch):
    with_helpers, changes = BACKENDS["cuda"].with_helpers, []

    def broken(text):
        changes.append((text := with_helpers(text)).count(removed))
        return text.replace(removed, "")

    monkeypatch.setattr(BACKENDS["cuda"], "with_helpers", broken)
    monkeypatch.setattr(Pass, "program", on_two_multiprocessors)
    spec = read_spec(SPECS / "linear.yaml")
    case = workload_case(spec, replace(LARGE, sizes={"B": (136,), "K": 264, "N": 184}))
    try:
        detail = run_loaded(prepare(spec, replace(case, checks=()), 0), "cuda", None).detail
    except KernelFault as fault:
        detail = str(fault)
    assert any(changes) and re.search(symptom, detail), detail


def test_float8_tiles_go_through_a_channel():
    small, spec = Workload("small", {"M": 130, "K": 272, "N": 200}, dtype="bfloat16"), shipped("fp8_linear")
    one = pass_of(bind_workload(spec, small), "forward")
    assert "Channel<Factor<Float8" in one.staged(on_two_multiprocessors(one, "cuda")).calls[-1].source.text
    assert_right(spec, "cuda", on_two_multiprocessors, workload=small)


@pytest.mark.gpu
@pytest.mark.parametrize("program", [by_default, Pass.late_program])
@pytest.mark.parametrize("target", ["triton", "cuda"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_large_ragged_products_are_right(dtype, target, program):
    workload = replace(LARGE, sizes={"B": (1672,), "K": 1288, "N": 1352}, dtype=dtype)
    assert_right(shipped("linear"), target, program, workload)


@pytest.mark.gpu
@pytest.mark.parametrize("target", ["triton", "cuda"])
def test_float8_tensor_cores_are_right_on_ragged_sizes(target):
    workload = Workload("large", {"M": 1672, "K": 1296, "N": 1352}, dtype="bfloat16")
    assert calls(shipped("fp8_linear"), workload, "forward", target)[0].source.kernel.has_boxes
    assert_right(shipped("fp8_linear"), target, workload=workload)


def small(spec, **sizes):
    test = spec.tests["small"]
    return replace(test, sizes={name: sizes.get(name, size) for name, size in test.sizes.items()}, dtype="bfloat16")


@pytest.mark.parametrize("name", ["mask_filter", "learned_bias", "use_masked_softmax"])
def test_pairs_on_the_tensor_cores_of_the_cuda_target_are_right(name):
    spec = spec_at(ATTENTION / f"{name}.yaml")
    workload = small(spec, B=1, H=1, T=20, S=70, D=16)
    assert "multiply<" in calls(spec, workload, "training", "cuda")[-1].source.text
    assert_right(spec, "cuda", workload=workload)


def with_a_loading_group(one, target, program=Pass.program):
    schedule = one.schedule(target)
    for name, tiling in schedule.tilings:
        if tiling.whole and tiling.stages > 1:
            *outer, (m, _), n, width = tiling.blocks
            blocks = (*outer, (m, 128), n, width)
            schedule = schedule.with_tiling(name, replace(tiling, blocks=blocks, warps=12, stages=2))
    return program(one, target, one.schedule(target, schedule))


def test_pairs_with_a_loading_group_are_right():
    spec = spec_at(ATTENTION / "mask_filter.yaml")
    workload = small(spec, B=1, H=1, T=140, S=200, D=16)
    one = pass_of(bind_workload(spec, workload), "backward")
    assert any("Relay<" in each.text for each in with_a_loading_group(one, "cuda").sources.values())
    assert_right(spec, "cuda", with_a_loading_group, workload=workload)


@pytest.mark.parametrize(("architecture", "instruction"), [("sm_90", "setmaxnreg"), ("sm_100", "volatile")])
def test_long_pairs_take_a_loading_group_that_compiles_for_any_card(architecture, instruction):
    spec = spec_at(ATTENTION / "causal.yaml")
    found = calls(spec, small(spec, B=4, H=16, T=4096, S=4096, D=128), "backward", "cuda")
    found = [each for each in found if "Relay<" in each.source.text][:1]
    (text,) = assembly(found, "cuda", architecture)
    assert instruction in text


@pytest.mark.parametrize(
    ("card", "instruction"), [("sm_75", "shfl.sync.idx"), ("sm_86", "mma.sync"), ("sm_90", "wgmma.mma_async")]
)
def test_pairs_take_what_the_card_has(card, instruction):
    spec = shipped("attention")
    (text,) = assembly(calls(spec, spec.workloads["gpt"], "training", "cuda", CARDS[card]), "cuda", card)
    assert instruction in text


def test_the_cuda_target_stores_a_chunk_of_long_pairs_at_a_time():
    spec = shipped("linear_cross_entropy")
    workload = replace(spec.tests["options"], sizes={"T": 20, "D": 40, "V": 270}, dtype="bfloat16")
    with mock.patch.object(cost, "LONGEST_WIDTH", 2), mock.patch.object(chunks, "_FEWEST", 1):
        assert pass_of(bind_workload(spec, workload), "backward").schedule("cuda").fusion.in_chunks
        assert_right(spec, "cuda", workload=workload)


def test_a_param_that_turns_a_formula_off_is_compiled_in():
    spec = shipped("linear_cross_entropy")
    plain, capped = (calls(spec, spec.workloads[name], "training", "triton")[0] for name in ("model", "options"))
    assert "rough_tanh" in capped.source.text and "rough_tanh" not in plain.source.text


@pytest.mark.parametrize("target", ["triton", "triton late"])
def test_an_experts_nan_reaches_only_its_own_tokens_in_any_order(target):
    random = np.random.default_rng(0)
    x, weight = floats(random.normal(size=(70, 64))), floats(random.normal(size=(5, 64, 64)))
    expert = random.choice([-1, 0, 1, 4, 5], 70)
    weight[1:4] = np.nan
    expected = np.einsum("tk,tnk->tn", x, np.concatenate([weight, 0 * weight[:1]])[expert])
    np.testing.assert_allclose(Runner("expert_linear", target)(x, weight, expert), expected, atol=1e-4)


def test_a_file_computes_a_factor_whose_axes_do_not_merge():
    random = np.random.default_rng(0)
    x, gate, up = (floats(random.normal(size=shape)) for shape in ((32, 32), (40, 32), (40, 32)))
    d_y = floats(random.normal(size=(32, 48)))[:, :40]
    found, expected = (Runner("gated_linear", each).backward(x, gate, up, d_y=d_y) for each in ("triton late", "numpy"))
    for name, gradient in expected.items():
        np.testing.assert_allclose(found[name], gradient, atol=1e-3)


def test_a_convolution_with_a_literal_window_is_a_product_through_use(tmp_path):
    more = "use: [conv2d]\nworkloads: {a: {N: 8, C: 64, H: 32, W: 32, O: 64, dtype: bfloat16}}"
    inputs = "x: float[N, C, H, W]; w: float[O, C, 3, 3]"
    spec = spec_of(tmp_path, inputs, "y: float[N, O, H, W]", "y = conv2d(x, w, padding=1)", more)
    assert calls(spec, spec.workloads["a"], "forward", "triton")[-1].source.kernel.matrices


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_template_stores_a_computed_factor_in_its_products_type(tmp_path, dtype):
    more = f"tests: {{a: {{M: 20, K: 32, N: 24, dtype: {dtype}}}}}"
    formula = "y[m, n] = sum(x[m, k] * exp(w[n, k]) for k in K)"
    spec = spec_of(tmp_path, "x: float[M, K]; w: float[N, K]", "y: float[M, N]", formula, more)
    assert_right(spec, "cuda", Pass.late_program)


@pytest.mark.parametrize("name", ["triangular", "int4_linear"])
def test_triton_waits_for_a_product_before_it_makes_the_next_left_factor(name, tmp_path):
    formula = "y[i, n] = sum(a[i, j] * b[j, n] for j in N if j <= i)"
    triangular = spec_of(tmp_path, "a: float[N, N]; b: float[N, N]", "y: float[N, N]", formula)
    spec = triangular if name == "triangular" else shipped(name)
    workload = [*spec.workloads.values(), Workload("large", {"N": 1024}, dtype="bfloat16")][0]
    text = assembly(calls(spec, workload, "forward", "triton"), "triton")[0]
    from_registers = r"wgmma\.mma_async[^;]*\}, \{[^;]*;.*?wgmma\.wait_group\.sync\.aligned (\d)"
    assert set(re.findall(from_registers, text, re.DOTALL)) == {"0"}


@pytest.mark.parametrize("runs", [False, pytest.param(True, marks=pytest.mark.gpu)])
@pytest.mark.parametrize("factors", ["a[m, k] * b[n, k]", "a[k, m] * b[k, n]"])
def test_tf32_in_the_cuda_target_compiles_and_is_right_on_ragged_sizes(tmp_path, factors, runs):
    more = "precision: tf32\ntests: {a: {N: 1100}}"
    spec = spec_of(
        tmp_path, "a: float[N, N]; b: float[N, N]", "y: float[N, N]", f"y[m, n] = sum({factors} for k in N)", more
    )
    assert ".tf32" in assembly(calls(spec, spec.tests["a"], "forward", "cuda"), "cuda")[0]
    if runs:
        assert_right(spec, "cuda")


@pytest.mark.parametrize("program", [by_default, Pass.late_program])
def test_a_strided_convolutions_gradient_computes_its_activations_slope_once(program):
    spec, sizes = shipped("conv2d_scale_silu"), {"N": 2, "C": 16, "H": 9, "W": 8, "O": 16, "CG": 16, "KH": 3, "KW": 3}
    workload = Workload("down", sizes, {"stride": 2, "padding": 1}, dtype="bfloat16", layout="channels_last")
    one = pass_of(bind_workload(spec, workload), "backward")
    texts = [each.source.text for each in one.staged(program(one, "triton")).calls]
    products = [text for text in texts if "tl.dot" in text]
    assert len(products) == 2 and not any("scale_ptr" in text for text in products)
    assert_right(spec, "triton", program, workload)


@pytest.mark.parametrize("target", ["triton", "cuda"])
@pytest.mark.parametrize(
    ("term", "test"), [("a[m + k, k]", "2 * m + 17 < k"), ("a[m, k]", "k < 9 + m // 4 * (m % 4) and c[m] >= -9")]
)
def test_a_filter_beside_a_window_or_a_split_axis_reads_no_unused_element(tmp_path, target, term, test):
    formula = f"y[m, n] = sum({term} * b[k, n] for k in K if {test})"
    inputs, more = "c: int[M]; b: float[K, N]; a: float[M + K, K]", "tests: {a: {M: 17, K: 32, N: 16}}"
    assert_right(spec_of(tmp_path, inputs, "y: float[M, N]", formula, more), target)
