"""Tangents, second derivatives and batches of every shipped op."""

import itertools
from dataclasses import replace
from pathlib import Path

import pytest

import codegen
from codegen.frontend import read_spec
from codegen.host.workloads import bind_workload, free_sizes
from codegen.ir.spec import Workload

torch = pytest.importorskip("torch")

from transformed import Sample, check_batches, check_both_modes, check_derivatives, check_tangents  # noqa: E402

pytestmark = pytest.mark.campaign

SPECS = {path.stem: path for path in sorted((Path(__file__).parents[2] / "specs").glob("*.yaml"))}
IMAGES = {"N": 2, "C": 4, "H": 5, "W": 4, "O": 2, "CG": 2, "KH": 3, "KW": 2}
CALLS = {  # the other sizes are 3, 2, 3, ...
    "attention": ({"B": 2, "H": 2, "KH": 1, "T": 5, "S": 6}, {"window": 4}),
    "conv2d": (IMAGES, {"groups": 2, "stride": (2, 1), "padding": 1}),
    "conv2d_scale_silu": (IMAGES, {"groups": 2, "padding": 1}),
    "dropout_add": ({}, {"p": 0.4}),
    "group_norm_silu": ({"C": 4}, {"groups": 2}),
    "int4_linear": ({"K": 8}, {"group": 4}),
    "max_pool2d": ({"H": 5, "W": 4}, {"window": 3, "stride": 2, "padding": 1}),
    "pixel_shuffle": ({"C": 4}, {}),
    "resize_bilinear": ({}, {"out_h": 5, "out_w": 2}),
    "top_k_router": ({"E": 5}, {"top": 2}),
    "yolo_loss": ({"A": 5, "R": 3}, {"top": 2}),
}
DETACHING = {"yolo_loss"}  # differences see through `detach`, so they judge a copy without it
WAYS = [
    ("numpy", "cpu"),
    ("cuda", "cpu"),
    *(pytest.param(t, "cuda", marks=pytest.mark.gpu) for t in ("cuda", "triton")),
]


def samples(path, target, device):
    """One for each choice on NumPy, and for the last choice on kernels."""
    spec = read_spec(path)
    if spec.op({}).inplace:
        pytest.skip("an op in place has no transforms")
    op = codegen.load(spec, target, emulate=(target, device) == ("cuda", "cpu"))
    fixed, params = CALLS.get(path.stem, ({}, {}))
    sizes = zip(free_sizes(spec, spec.op({})), itertools.cycle((3, 2)))
    workload = Workload("small", {size: fixed.get(size, value) for size, value in sizes}, dtype="float64")
    choices = [{p.name: each[p.name] for p in spec.params if p.name in each} for each in spec.combinations()]
    for each in choices if target == "numpy" else choices[-1:]:
        yield Sample(op, bind_workload(spec, replace(workload, params=params | each)), device)


@pytest.mark.parametrize(("target", "device"), WAYS)
@pytest.mark.parametrize("name", [name for name, path in SPECS.items() if read_spec(path).differentiable])
def test_derivatives_agree_with_differences(name, target, device, tmp_path):
    path = SPECS[name]
    if name in DETACHING:
        for sample in samples(path, target, device):
            check_both_modes(sample)
        (path := tmp_path / path.name).write_text(SPECS[name].read_text().replace("detach(", "("))
    for sample in samples(path, target, device):
        check_derivatives(sample)
        if target == "numpy":
            check_tangents(sample)


@pytest.mark.parametrize(("target", "device"), WAYS)
@pytest.mark.parametrize("name", SPECS)
def test_vmap_agrees_with_a_loop(name, target, device):
    for sample in samples(SPECS[name], target, device):
        check_batches(sample, None if target == "numpy" else [list(sample.inputs)[:1]])
