"""What makes the shipped ops fast, read off their plans and their PTX. Nothing here runs or is timed."""

import math
import re
from dataclasses import replace

import numpy as np
import pytest
from running import Runner, floats, on_kernel_targets, shipped, spec_of
from trials import assert_right

from codegen.host.repeats import spared_gradients
from codegen.host.workloads import bind_workload
from codegen.ir.spec import Workload
from codegen.runtime.executors import compile_for, support
from codegen.runtime.passes import pass_of

WIDE_LOAD = re.compile(r"\bld\.global[\w.:]*\.(?:v4\.[bfus]32|v2\.[bfus]64)\b")
DIVISION = re.compile(r"\b(?:div|rem)\.[su]")
ATOMIC = re.compile(r"\b(?:atom|red)\.")


def workloads(name):
    return list(shipped(name).workloads.values())


def staged(name, workload, stage, target):
    found = pass_of(bind_workload(shipped(name), workload), stage, absent=spared_gradients(shipped(name)))
    return found.staged(found.program(target))


def ptx_of(spec, workload, stage, target):
    if lack := support(target)["compile"]:
        pytest.skip(lack)
    found = pass_of(bind_workload(spec, workload), stage)
    return [each.assembly for each in compile_for(target, found.staged(found.program(target)).calls, "sm_90")]


def ptx(name, workload, stage, target):
    return ptx_of(shipped(name), workload, stage, target)


@on_kernel_targets
@pytest.mark.parametrize("name", ["softmax", "layer_norm", "rms_norm"])
def test_a_row_op_is_one_kernel_forward(name, target):
    for workload in workloads(name):
        assert [len(staged(name, workload, stage, target).calls) for stage in ("forward", "training")] == [1, 1]


@on_kernel_targets
@pytest.mark.parametrize("name", ["layer_norm", "rms_norm"])
def test_a_norm_reads_its_input_once_for_all_gradients(name, target):
    first, last = map(set, staged(name, workloads(name)[0], "backward", target).pointers)
    assert {"x", "d_y", "d_x"} <= first
    assert "d_weight" in last
    assert last.isdisjoint({"x", "d_y", "d_x"})


@on_kernel_targets
def test_the_detection_loss_never_stores_all_pairs_of_boxes(target):
    for workload in workloads("detection_loss"):
        for stage, most in (("forward", 3), ("training", 3), ("backward", 1)):
            found = staged("detection_loss", workload, stage, target)
            assert 1 <= len(found.calls) <= most
            assert all(math.prod(view.shape) < math.prod(workload.sizes.values()) for view in found.views.values())


@on_kernel_targets
@pytest.mark.parametrize(
    ("name", "stage", "workload"),
    [
        ("yolo_bce", "backward", Workload("batch", {"C": 80, "N": 134400}, dtype="bfloat16")),
        ("mse_loss", "forward", Workload("odd", {"S": (1000003,)})),
        ("soft_margin_loss", "backward", Workload("odd", {"S": (3, 182403, 91)}, dtype="float16")),
        ("adam", "forward", workloads("adam")[0]),
        ("rms_norm", "backward", workloads("rms_norm")[0]),
    ],
)
def test_streaming_ops_load_16_bytes_at_a_time(name, stage, workload, target):
    assert WIDE_LOAD.search(ptx(name, workload, stage, target)[0])


@on_kernel_targets
@pytest.mark.parametrize("name", ["resize_bilinear", "conv2d"])
def test_the_gradient_of_a_window_needs_no_atomics(name, target):
    assert not any(map(ATOMIC.search, ptx(name, workloads(name)[0], "backward", target)))


@on_kernel_targets
def test_a_scatter_does_show_as_an_atomic(target):
    workload = Workload("few", {"V": 9, "D": 8, "N": 30, "B": 2})
    assert any(map(ATOMIC.search, ptx("../tests/specs/segments", workload, "forward", target)))


@on_kernel_targets
@pytest.mark.parametrize(
    ("name", "size", "batches"),
    [
        ("layer_norm", "B", [(16384,), (16001,), (20000,)]),
        ("cross_entropy", "B", [(4096,), (4095,), (5000,)]),
        ("conv2d", "N", [64, 63, 48]),
        ("resize_bilinear", "N", [8, 7, 11]),
        ("detection_loss", "B", [128, 127, 100]),
    ],
)
def test_a_new_batch_size_gives_the_same_variant_and_schedule(name, size, batches, target):
    """Among batches that fill the card. A smaller one gets smaller tiles."""
    workload = workloads(name)[-1]
    calls = [bind_workload(shipped(name), replace(workload, sizes={**workload.sizes, size: n})) for n in batches]
    for stage in ("training", "backward"):
        first, *others = (pass_of(call, stage, absent=spared_gradients(call.spec)) for call in calls)
        for other in others:
            assert (other.variant, other.schedule(target)) == (first.variant, first.schedule(target))


def test_cuda_divides_by_a_size_with_its_inverse(tmp_path):
    spec = spec_of(tmp_path, "x: float[B, H]; like: float[O]", "y: float[B, O]", "y[b, o] = pad(x, 0)[b, o * H // O]")
    (kernel,) = ptx_of(spec, Workload("odd", {"B": 77, "H": 1000, "O": 3001}), "forward", "cuda")
    assert not DIVISION.search(kernel)


@on_kernel_targets
def test_unpacking_bits_takes_no_division(target, tmp_path):
    spec = spec_of(tmp_path, "q: int32[N]", "y: uint8[N, 8]", "y[n, k] = q[n] // 16 ** k % 16")
    (kernel,) = ptx_of(spec, Workload("long", {"N": 100_000}), "forward", target)
    assert not DIVISION.search(kernel)


def test_an_axis_that_is_a_multiple_of_a_size_keeps_32_bit_addresses(tmp_path):
    spec = spec_of(tmp_path, "x: float[R, P]", "y: float[R, 8 * P]", "y[r, k] = x[r, k // 8]")
    found = pass_of(bind_workload(spec, Workload("large", {"R": 4096, "P": 512})), "forward")
    (source,) = found.program("cuda").sources.values()
    assert "<long long>" not in source.text


def test_a_large_modulus_does_not_make_a_large_grid(tmp_path):
    spec = spec_of(tmp_path, "x: int[N]", "y: int[N]", "y[n] = x[n] + n % 1000003")
    found = pass_of(bind_workload(spec, Workload("small", {"N": 40})), "forward")
    assert [call.programs for call in found.staged(found.program("cuda")).calls] == [1]


@on_kernel_targets
def test_a_narrow_maximum_over_a_wide_count_of_tiles_compiles(target, tmp_path):
    spec = spec_of(tmp_path, "x: bool[M]; z: bool[N]", "y: int[]", "y = min((i for i in M for j in N), default=M)")
    assert len(ptx_of(spec, Workload("large", {"M": 4096, "N": 4096}), "forward", target)) > 1


def test_a_written_out_tap_can_be_tested_alone(tmp_path):
    formula = "y[b, t] = sum(pad(x, 0)[b, t + k] * pad(w, 0)[int(k != 0) + k] for k in 7)"
    spec = spec_of(
        tmp_path, "x: float[B, T]; w: float[K]", "y: float[B, T]", formula, "tests: {a: {B: 2, T: 40, K: 4}}"
    )
    assert_right(spec)


def test_a_window_may_slide_along_a_broadcast_axis(tmp_path):
    formula = "y[b, t] = sum(pad(x, 0)[b, t + k] * w[k] for k in 7)"
    run = Runner(spec_of(tmp_path, "x: float[B, T]; w: float[7]", "y: float[B, T]", formula).path, "triton")
    found = run(np.broadcast_to(floats([[1], [2]]), (2, 40)), floats(np.ones(7)))
    np.testing.assert_allclose(found, np.outer([1, 2], np.minimum(40 - np.arange(40), 7)))
