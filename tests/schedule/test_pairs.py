"""Values over pairs are never stored whole, every spelling gets the same kernels, and those are right."""

import math
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from conftest import why_no_gpu
from running import ROOT, SPECS, Runner, floats, on_all_targets, spec_at, spec_of
from trials import assert_right, by_default, verdict

from codegen.checker.cases import workload_case
from codegen.host.workloads import bind_workload
from codegen.runtime.passes import Pass, pass_of
from codegen.schedule.search import cost
from codegen.schedule.shaping import chunks
from codegen.schedule.shaping.passes import fuse

FOLDER = ROOT / "tests/specs/attention"
LENGTH = 2**14
CAUSAL = ["mask_additive", "mask_filter", "mask_range", "mask_select", "mask_temporary", "use_masked_softmax"]
PLAIN = ["use_softmax", "heads_last", "logsumexp"]
PLAIN += [f"{peak}_divide_{place}" for peak in ("max", "detached_max") for place in ("inside", "outside")]
BIASES = "bias", "d_bias", "d_table_read_sum"  # the last is the gradient of a bias that comes from a table
SOFTMAX = "z[i] = logsumexp(s[i, j] for j in T)\n"


def long_passes(spec, **sizes):
    """At the sizes of its test `tiles`, but for the lengths."""
    small = spec.tests.get("tiles") or [*spec.tests.values()][-1]
    sizes = {**small.sizes, **{name: LENGTH for name in "TS" if name in small.sizes}, **sizes}
    call = bind_workload(spec, replace(small, sizes=sizes, dtype="bfloat16"))
    return [pass_of(call, stage) for stage in ("training", "backward")]


def largest_array(one, target, but=()):
    schedule = one.schedule(target)
    views = one.staged(one.program(target, schedule)).views
    return max(math.prod(view.shape) for name, view in views.items() if name not in but)


@pytest.mark.parametrize("target", ["triton", pytest.param("cuda", marks=pytest.mark.campaign)])
@pytest.mark.parametrize("path", [*sorted(FOLDER.glob("*.yaml")), SPECS / "attention.yaml"], ids=lambda path: path.stem)
def test_no_variant_stores_an_array_of_pairs(path, target):
    spec = spec_at(path)
    pages = {"M": LENGTH // 16} if path.stem == "paged" else {}
    for one in long_passes(spec, **pages):
        assert largest_array(one, target, but=BIASES) <= LENGTH**2 // 8


def outline(name):
    """Of each kernel: its reductions, and whether a mask shortens its loop."""
    found = []
    for one in long_passes(spec_at(FOLDER / f"{name}.yaml")):
        for cluster in fuse(one.op, one.variant, one.schedule("triton").fusion).clusters:
            pairs = cluster.pairs
            found.append(pairs and (len(cluster.reductions), any(pairs.m in end.free for end in pairs.span)))
    return found


@pytest.mark.parametrize("name", [*CAUSAL, *PLAIN])
def test_every_spelling_gets_one_forward_kernel_and_three_backward(name):
    is_causal = any(each and each[1] for each in outline(name))
    if name == "use_masked_softmax":  # its `visible` is data, for which small kernels find the ranges
        assert [each[1] for each in outline(name) if each] == [True] * 3
    else:
        assert outline(name) == [(4, is_causal), None, (3, is_causal), (4, is_causal)]
    assert is_causal or name not in CAUSAL


def test_grouped_heads_with_a_transposed_result_take_three_passes_over_the_pairs(tmp_path):
    inputs = "q: float[3 * H, T, D]; k: float[H, T, D]; v: float[H, T, D]"
    formula = "s[h, i, j] = sum(q[h, i, d] * k[h // 3, j, d] for d in D)\np = softmax(s)\n"
    formula += "y[i, h, d] = sum(p[h, i, j] * v[h // 3, j, d] for j in T)"
    more = "use: [softmax]\nbackward: [q, k, v]\ntests: {tiles: {H: 1, T: 9, D: 64}}"
    spec = spec_of(tmp_path, inputs, "y: float[T, 3 * H, D]", formula, more)
    both = long_passes(spec)
    assert all(largest_array(one, "triton") <= LENGTH**2 // 8 for one in both)
    kernels = [each for one in both for each in fuse(one.op, one.variant, one.schedule("triton").fusion).clusters]
    assert [len(each.reductions) for each in kernels if each.pairs] == [4, 3, 4]
    found = verdict(spec, workload_case(spec, replace(spec.tests["tiles"], sizes={"H": 2, "T": 9, "D": 4})), "triton")
    assert found.status == "passed", found.detail


@pytest.mark.parametrize("name", ["kernel_density", "soft_nearest_neighbour"])
def test_ops_from_other_fields_store_no_pairs_either(name):
    spec = spec_at(ROOT / f"tests/specs/pairs/{name}.yaml")
    lengths = {size: LENGTH for size in spec.tests["tiles"].sizes if size != "D"}
    for one in long_passes(spec, **lengths):
        assert largest_array(one, "triton") <= LENGTH**2 // 8


def wide_loss(folder):
    formula = f"s[i, j] = sum(a[i, d] * b[j, d] for d in D)\n{SOFTMAX}y[i] = z[i] - s[i, i]"
    more = "backward: [a, b]\ntests: {tiles: {T: 300, D: 24, dtype: bfloat16}}"
    return spec_of(folder, "a: float[T, D]; b: float[T, D]", "y: float[T]", formula, more)


def test_a_width_too_long_for_a_tile_stores_a_chunk_of_the_pairs_at_a_time(tmp_path):
    _, backward = long_passes(wide_loss(tmp_path), T=4 * LENGTH, D=1024)
    assert backward.schedule("triton").fusion.in_chunks
    assert largest_array(backward, "triton") <= (4 * LENGTH) ** 2 // 8


def test_chunks_add_up_to_the_whole(tmp_path):
    spec = wide_loss(tmp_path)
    with mock.patch.object(cost, "LONGEST_WIDTH", 2), mock.patch.object(chunks, "_FEWEST", 1):
        assert pass_of(bind_workload(spec, spec.tests["tiles"]), "backward").schedule("triton").fusion.in_chunks
        found = verdict(spec, workload_case(spec, spec.tests["tiles"]), "triton")
    assert found.status == "passed", found.detail


@pytest.mark.parametrize(
    ("name", "target", "program"),
    [
        ("documents", "triton", by_default),
        ("window", "triton", Pass.late_program),
        ("ragged", "cuda", by_default),
        ("shared_rotary_key", "triton", by_default),
    ],
)
def test_kernels_over_pairs_agree_with_the_reference(name, target, program):
    spec = spec_at(FOLDER / f"{name}.yaml")
    found = verdict(spec, workload_case(spec, spec.tests["small" if why_no_gpu() else "tiles"]), target, program)
    assert found.status == "passed", found.detail


def test_a_part_of_the_key_that_heads_share_is_multiplied_as_tiles():
    for one in long_passes(spec_at(FOLDER / "shared_rotary_key.yaml")):
        clusters = fuse(one.op, one.variant, one.schedule("triton").fusion).clusters
        assert sum(bool(each.pairs) for each in clusters) == (1 if one.stage == "training" else 2)


LOWEST, KEPT = float(np.finfo(np.float32).min), floats(np.arange(20) % 3 > 0)
BRACKETS = {
    "mask": ("1e9 * (m[j] - 1)", KEPT, lambda m: 1e9 * (m - 1)),
    "lowest": (f"(1 - m[j]) * {LOWEST}", KEPT, lambda m: (1 - m) * LOWEST),
    "times": ("-0.001 * (m[i] - m[j])", floats(1.7e9 + 128 * np.arange(20)), lambda m: -0.001 * (m[:, None] - m)),
}


@on_all_targets
@pytest.mark.parametrize("name", BRACKETS)
def test_large_terms_in_brackets_cancel_before_they_meet_the_scores(name, target, tmp_path):
    bias, m, expected_bias = BRACKETS[name]
    formula = f"s[i, j] = sum(q[i, d] * k[j, d] for d in D) + {bias}\n{SOFTMAX}"
    formula += "y[i, d] = sum(exp(s[i, j] - z[i]) * k[j, d] for j in T)"
    spec = spec_of(tmp_path, "q: float[T, D]; k: float[T, D]; m: float[T]", "y: float[T, D]", formula)
    q, k = floats(np.random.default_rng(0).normal(size=(2, 20, 16)))
    weights = np.exp(q @ k.T + expected_bias(m.astype(np.float64)))
    np.testing.assert_allclose(Runner(spec.path, target)(q, k, m), weights @ k / weights.sum(1)[:, None], atol=1e-5)


def test_a_group_that_hangs_over_reads_no_unused_row(tmp_path):
    forward = "s[n, i, j] = sum(q[n, i, c] * k[n // 2, j, c] for c in C)\n"
    forward += "y[n, i, e] = sum(exp(s[n, i, j]) * v[n // 2, j, e] for j in T if a[n, i] == a[n, j] * (j < 8))"
    inputs = "q: float[N, T, C]; k: float[(N + 1) // 2, T, C]; v: float[(N + 1) // 2, T, C]; a: int[N, T]"
    run = Runner(spec_of(tmp_path, inputs, "y: float[N, T, C]", forward).path, "triton")
    q, v = floats(np.zeros((1, 16, 16))), floats(np.ones((1, 16, 16)))
    v[:, 8:] = np.nan
    np.testing.assert_allclose(run(q, q, v, np.ones((1, 16), int)), 8)


@pytest.mark.parametrize("target", ["triton", "cuda"])
@pytest.mark.parametrize(
    ("bias", "test"), [("t[i + 1, j]", "i + 1 < T"), ("t[j - i, j]", "j - i >= 0"), ("t[i + j, j]", "i + j < T")]
)
def test_a_read_that_only_the_filter_keeps_inside_is_masked_in_the_tiles_at_its_edge(tmp_path, target, bias, test):
    forward = "s[i, j] = sum(q[i, c] * k[j, c] for c in C)\n"
    forward += f"y[i, e] = sum(exp(s[i, j] + {bias}) * k[j, e] for j in T if {test})"
    inputs, more = "q: float[T, C]; k: float[T, C]; t: float[T, T]", "tests: {a: {T: 75, C: 16, dtype: bfloat16}}"
    assert_right(spec_of(tmp_path, inputs, "y: float[T, C]", forward, more), target)


@pytest.mark.parametrize("target", ["triton", "cuda"])
def test_a_sum_whose_filter_alone_has_the_width(tmp_path, target):
    forward = "p[n, d] = sum(x[n, c] * w[c, d] for c in C)\nz[n] = logsumexp(p[n, d] for d in D)\n"
    forward += "y[b, d] = sum(p[n, d] - z[n] for n in N if n < k[b])"
    more = "tests: {a: {N: 64, C: 32, D: 32, B: 8, dtype: bfloat16}}"
    assert_right(
        spec_of(tmp_path, "x: float[N, C]; w: float[C, D]; k: int[B]", "y: float[B, D]", forward, more), target
    )
