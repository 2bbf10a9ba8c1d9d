"""How kernels reach memory: windows in Triton, strided tiles, tallies, and the order of temporaries."""

import re

import pytest
from running import spec_of
from trials import assert_right, by_default

from codegen.host.workloads import bind_workload
from codegen.runtime.passes import Pass, pass_of
from codegen.schedule.shaping.passes import fuse


def staged(spec, target, stage="forward"):
    one = pass_of(bind_workload(spec, spec.tests["a"]), stage)
    return one.staged(one.program(target))


def text(spec, target, stage="forward"):
    return "\n".join(call.source.text for call in staged(spec, target, stage).calls)


@pytest.mark.parametrize("program", [by_default, Pass.late_program])
def test_triton_writes_out_a_windows_taps_also_where_the_last_turn_is_short(tmp_path, program):
    formula = "y[t, c] = sum(pad(x, 0)[t + k - 6, c] * w[k, c] for k in 13)"
    more = "backward: [x, w]\ntests: {a: {T: 9, C: 8}}"
    spec = spec_of(tmp_path, "x: float[T, C]; w: float[13, C]", "y: float[T, C]", formula, more)
    assert "tl.static_range(7)" in text(spec, "triton")
    assert_right(spec, "triton", program)


def test_a_strided_tile_keeps_its_threads_along_the_last_axis(tmp_path):
    spec = spec_of(
        tmp_path,
        "x: float[2 * H, 2 * W]",
        "y: float[H, W]",
        "y[h, w] = x[2 * h, 2 * w + 1]",
        "tests: {a: {H: 9, W: 21}}",
    )
    assert "load_in_order(" in text(spec, "triton")
    assert_right(spec, "triton")


@pytest.mark.parametrize("channels", [3, 8])
def test_a_file_keeps_its_threads_in_order_if_the_call_has_few_channels(tmp_path, channels):
    more = f"static: [C]\nbackward: [x]\ntests: {{a: {{N: 4, H: 9, C: {channels}}}}}"
    spec = spec_of(tmp_path, "x: float[N, 2 * H, C]", "y: float[N, H, C]", "y[n, h, c] = x[n, 2 * h, c]", more)
    (source,) = pass_of(bind_workload(spec, spec.tests["a"]), "forward").late_program("triton").sources.values()
    assert "load_in_order(" in source.text and "C < 4" in source.text
    assert_right(spec, "triton", Pass.late_program)


def test_triton_writes_out_few_taps_of_a_long_term(tmp_path):
    formula = "y[t] = sum(tanh(pad(x, 0)[t + k]) ** erf(w[k] * t) for k in 60)"
    spec = spec_of(tmp_path, "x: float[T]; w: float[60]", "y: float[T]", formula, "tests: {a: {T: 100000}}")
    assert re.findall(r"static_range\((\d+)\)", text(spec, "triton")) == ["4"]


@pytest.mark.parametrize("bins", [8, 50000])
def test_a_histogram_is_right_within_and_past_shared_memory(tmp_path, bins):
    more = f"draw: {{at: 'integers(-1, {bins + 1})'}}\ntests: {{a: {{N: 3000}}}}"
    spec = spec_of(tmp_path, "at: int[N]", f"y: int[{bins}]", "y[k] = 0\nfor i in N:\n    y[at[i]] += 1", more)
    assert "Tally" in text(spec, "cuda")
    assert_right(spec, "cuda")


def test_a_temporary_has_its_channels_last_like_the_images(tmp_path):
    formula = "z[n, o, h, w] = sum(x[n, c, h, w] * k[o, c] for c in C)\n"
    formula += "y[n, o, h, w] = z[n, o, h, w] - max(z[n, o, i, w] for i in H)"
    more = "layouts: {nhwc: {x: [N, H, W, C], y: [N, H, W, O]}}\n"
    more += "tests: {a: {N: 2, C: 16, O: 16, H: 5, W: 6, layout: nhwc}}"
    spec = spec_of(tmp_path, "x: float[N, C, H, W]; k: float[O, C]", "y: float[N, O, H, W]", formula, more)
    one = pass_of(bind_workload(spec, spec.tests["a"]), "forward")
    assert fuse(one.op, one.variant, one.schedule("triton").fusion).buffers["z"].order == (0, 2, 3, 1)
    assert_right(spec, "triton")


def test_a_softplus_and_its_sigmoid_share_one_exponential(tmp_path):
    formula = "y[i] = softplus(x[i]) * sigmoid(x[i])"
    spec = spec_of(tmp_path, "x: float[N]", "y: float[N]", formula, "backward: [x]\ntests: {a: {N: 50}}")
    assert set(re.findall(r"\bexp\((.{7})", text(spec, "triton"))) == {"-tl.abs"}
    assert_right(spec, "triton")


@pytest.mark.parametrize("weight", ["(k + 1)", "exp(-k / 2)", "(1, 2, 3, 4, 5)[k] * k"])
def test_a_written_out_tap_can_be_a_float(tmp_path, weight):
    formula = f"y[t] = sum(pad(x, 0)[t + k] * {weight} for k in 5)"
    spec = spec_of(tmp_path, "x: float[T]", "y: float[T]", formula, "backward: [x]\ntests: {a: {T: 20}}")
    assert "tl.static_range(5)" in text(spec, "triton")
    assert_right(spec, "triton")


@pytest.mark.parametrize(("dilation", "is_single"), [(1, True), (2, False)])
def test_a_filter_along_the_unit_stride_is_read_one_element_for_each_thread(tmp_path, dilation, is_single):
    formula = f"y[h, w] = sum(pad(x, 0)[h + i - 1, w + (j - 1) * {dilation}] * f[i, j] for i in K for j in K)"
    more = "static: [K]\ntests: {a: {H: 12, W: 32, K: 3}}"
    spec = spec_of(tmp_path, "x: float[H, W]; f: float[K, K]", "y: float[H, W]", formula, more)
    assert ("load_in_order(" in text(spec, "triton")) == is_single
    assert_right(spec, "triton")
    assert_right(spec, "triton", Pass.late_program)


def test_an_index_with_an_axis_of_its_own_is_no_tap(tmp_path):
    formula = "y[p, k] = sum(pad(x, 0)[b, owner[b, p], k] for b in 32)"
    inputs = "x: float[32, G, 4]; owner: int[32, P]"
    spec = spec_of(tmp_path, inputs, "y: float[P, 4]", formula, "tests: {a: {G: 64, P: 64}}")
    assert "static_range" not in text(spec, "triton")
    assert_right(spec, "triton")


def test_a_template_without_vectors_asks_nothing_of_the_sizes(tmp_path):
    """If it did, a ragged call would get the instance that tests each element's dtype."""
    formula = "y[t, c] = sum(pad(x, 0)[t + k, c] * w[k, c] for k in K)"
    more = "static: [K]\ntests: {a: {T: 9, C: 3, K: 3, dtype: bfloat16}}"
    spec = spec_of(tmp_path, "x: float[T, C]; w: float[K, C]", "y: float[T, C]", formula, more)
    (source,) = pass_of(bind_workload(spec, spec.tests["a"]), "forward").late_program("cuda").sources.values()
    assert "VECTOR>" not in source.text
    assert_right(spec, "cuda", Pass.late_program)
