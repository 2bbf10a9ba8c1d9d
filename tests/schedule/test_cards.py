"""Kernels fit the cards that they are planned for, and shrink where a card refuses them. No card is needed."""

import functools
import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from paper_card import PaperCard, Planned
from running import ROOT, SPECS, assert_close, shipped, spec_at

import codegen
from codegen.host.workloads import bind_workload
from codegen.ir.spec import Workload
from codegen.runtime import passes
from codegen.runtime.executors import compile_for, driver
from codegen.runtime.executors.interface import OutOfResources
from codegen.runtime.passes import pass_of
from codegen.schedule.device import CARDS, DEFAULT_CARD

NAMES = sorted(path.stem for path in SPECS.glob("*.yaml"))
# Products and pipelined loops are what fills shared memory, and these cards have the least or use it in their own way.
USUAL = {
    ("linear", "sm_75", "load"),
    ("linear", "sm_86", "file"),
    ("linear", "sm_100", "load"),
    ("linear", "gfx942", "file"),
    ("conv2d", "sm_120", "file"),
    ("conv2d", "gfx942", "load"),
    ("layer_norm", "sm_75", "file"),
    ("layer_norm", "sm_89", "load"),
    ("add_rms_norm", "sm_80", "file"),
}
MATRIX = [
    pytest.param(*each, marks=[] if each in USUAL else [pytest.mark.campaign])
    for each in ((name, card, way) for name in NAMES for card in CARDS for way in ("load", "file"))
]


@functools.cache
def training_step(name):
    """The passes of the spec's first workload in bfloat16."""
    workload = next(iter(shipped(name).workloads.values()), Workload("large", {"S": (2**24,)}))
    call = bind_workload(shipped(name), replace(workload, dtype="bfloat16"))
    return [pass_of(call, stage) for stage in ("training", "backward")[: 1 + bool(call.op.differentiable)]]


def calls_of_load(one, card):
    """The target, and its launches. Triton has the larger tiles, so it is taken wherever `load` may take it."""
    calls = one.staged(one.program("triton", card=card), card).calls
    if card.has_triton_products or not any(call.source.kernel.matrices for call in calls):
        return "triton", calls
    return "cuda", one.staged(one.program("cuda", card=card), card).calls


@pytest.mark.parametrize("name", [pytest.param(n, marks=[pytest.mark.campaign] * (n == "yolo_loss")) for n in NAMES])
def test_no_plan_asks_for_more_warps_than_a_card_has(name):
    with PaperCard(shipped(name), DEFAULT_CARD) as paper:
        for paper.card in CARDS.values():
            for one in training_step(name):
                warps = [call.source.threads // 32 for call in calls_of_load(one, paper.card)[1]]
                warps += [launch.options["num_warps"] for launch in paper.plan(one)]
                assert max(warps) <= paper.card.most_warps, paper.card


def shared_bytes(one, card, way):
    """Of each kernel, compiled."""
    if way == "load":
        return {each.symbol: each.shared_bytes for each in compile_for(*calls_of_load(one, card), card.architecture)}
    with PaperCard(one.call.spec, card) as paper:
        return {each.name: each.metadata.shared for each in map(Planned.compiled, paper.plan(one))}


@pytest.mark.parametrize(("name", "architecture", "way"), MATRIX)
def test_kernels_compile_and_fit_in_shared_memory(name, architecture, way):
    card = CARDS[architecture]
    for one in training_step(name):
        needs = shared_bytes(one, card, way)
        assert max(needs.values()) <= card.shared_bytes, needs


def long_product():
    workload = Workload("long", {"B": (128,), "K": 2304, "N": 128}, dtype="float16")
    return pass_of(bind_workload(shipped("linear"), workload), "forward")


@pytest.mark.parametrize("grants", [70_000, 40_000], ids=["fewer stages", "smaller tiles"])
def test_a_file_shrinks_a_kernel_that_the_card_refuses(grants):
    with PaperCard(shipped("linear"), DEFAULT_CARD, grants) as paper:
        assert paper.plan(long_product())[0].compiled().metadata.shared > grants
        step = paper.step(long_product())
        step.launch([paper.module.torch.empty(0)] * 8)
    assert "product" in paper.launches[0][0]


def test_a_file_gives_up_on_a_card_that_refuses_everything():
    triton = pytest.importorskip("triton")
    with PaperCard(shipped("linear"), DEFAULT_CARD, grants=1) as paper, pytest.raises(triton.OutOfResources):
        paper.step(long_product())


@pytest.fixture
def refusing(monkeypatch):
    """Emulates a card that grants less than it says. Gives the list that gets what each attempt's tiles take."""

    def install(grants):
        def prepare(calls):
            (kernel,) = [call.source.kernel for call in calls if call.source.kernel.matrices]
            tiles = [math.prod(map(kernel.blocks.get, axes)) for axes in (kernel.matrices.left, kernel.matrices.right)]
            attempts.append(2 * sum(tiles) * kernel.stages)
            if attempts[-1] > grants:
                raise OutOfResources("too much shared memory")
            return emulator.prepare(calls)

        attempts, emulator = [], passes.executor("triton", None)
        monkeypatch.setattr(passes, "executor", lambda *args: SimpleNamespace(prepare=prepare))
        monkeypatch.setattr(driver, "local_card", lambda number: DEFAULT_CARD)
        return attempts

    return install


@pytest.mark.parametrize("grants", [70_000, 40_000], ids=["fewer stages", "smaller tiles"])
def test_load_shrinks_a_kernel_that_the_card_refuses(refusing, grants):
    attempts, op = refusing(grants), codegen.load("linear", "triton", emulate=True)
    x, weight = np.random.default_rng(0).integers(-1, 2, (2, 128, 2304)).astype(np.float16)
    assert_close(op(x, weight), x.astype(np.float32) @ weight.T.astype(np.float32))
    assert attempts[0] > grants >= attempts[-1]


def test_load_gives_up_on_a_card_that_refuses_everything(refusing):
    refusing(1)
    with pytest.raises(OutOfResources):
        codegen.load("linear", "triton", emulate=True)(*np.ones((2, 128, 2304), np.float16))


def test_positions_stay_in_32_bits_where_only_another_way_of_fusing_would_outgrow_them():
    spec = spec_at(ROOT / "benchmarks/formulas/specs/language/lightning_indexer.yaml")
    with PaperCard(spec, CARDS["sm_90"]) as paper:
        launches = paper.plan(pass_of(bind_workload(spec, spec.workloads["model"]), "backward"))
    assert {each.arguments["INDEX"].name for each in launches} == {"int32"}


def test_pairs_are_not_pipelined_for_amd():
    spec = spec_at(ROOT / "tests/specs/attention/learned_bias.yaml")
    one = pass_of(bind_workload(spec, spec.tests["small"]), "training")
    stages = {
        name: [t.stages for _, t in one.schedule("triton", card=CARDS[name]).tilings] for name in ("gfx942", "sm_90")
    }
    assert stages["gfx942"] == [1] and stages["sm_90"] > [1]
