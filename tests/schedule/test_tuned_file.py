import json
import subprocess
import sys
from dataclasses import replace

import pytest
from running import SPECS, shipped

import codegen
from codegen.build.tuned_rows import _calls_like
from codegen.frontend import read_spec
from codegen.host.repeats import spared_gradients
from codegen.host.workloads import bind_workload
from codegen.ir.spec import Workload
from codegen.runtime.arrays import TORCH
from codegen.runtime.passes import Pass, pass_of
from codegen.schedule.device import DEFAULT_CARD
from codegen.schedule.search.tuned import Entry, Problem, Tuned, TunedFileWarning, problem_of, read_tuned, save_tuned
from codegen.schedule.tiling import Fusion, Schedule, Tiling

SPEC = "inputs:\n  x: float[*S]\nparams:\n  way: up | down\noutputs:\n  y: float[*S]\nforward: y[*i] = 2 * x[*i]\n"


@pytest.fixture
def spec(tmp_path):
    (tmp_path / "double.yaml").write_text(SPEC)
    return read_spec(tmp_path / "double.yaml")


def entry(size=1000, target="cuda", card="A", time=5.0):
    tiling = Tiling((("j", 4), ("i", size)), warps=4, stages=2, programs=3, whole=("j",), runs=(("i", 8),))
    return Entry(
        card, target, Problem("x:float32", (("N", size),)), Schedule((("y", tiling),), Fusion(True, 2)), time, 9.0
    )


def test_entries_come_back_as_saved_and_merge_by_key(spec):
    assert read_tuned(spec) == Tuned()
    save_tuned(spec, [entry(1000), entry(2000, card="B")])
    path = save_tuned(spec, [entry(1000, time=4.0), entry(3000)])
    assert read_tuned(spec).entries == (entry(1000, time=4.0), entry(3000), entry(2000, card="B"))
    assert read_tuned(spec).cards == ["A", "B"]
    assert sorted(each.name for each in path.parent.iterdir()) == ["double.tuned.json", "double.yaml"]
    assert spec.path.read_text() == SPEC


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_with_a_byte_order_mark_is_read(spec, encoding):
    save_tuned(spec, [entry()])
    path = spec.path.with_suffix(".tuned.json")
    path.write_text(path.read_text(), encoding=encoding)
    assert read_tuned(spec).entries == (entry(),)


def test_the_nearest_entry_is_by_ratio_and_only_of_the_same_card_target_and_variant():
    tuned = Tuned((entry(1000), entry(9000), entry(4000, card="B"), entry(4000, target="triton")))
    assert tuned.nearest(entry(2900).problem, "cuda", "A") == entry(1000)
    assert tuned.nearest(entry(4000).problem, "cuda", "A") == entry(9000)
    assert tuned.nearest(entry(10).problem, "cuda", "A") is None
    assert tuned.nearest(entry(1000).problem, "cuda", "C") is None
    assert tuned.nearest(replace(entry(1000).problem, variant="x:half"), "cuda", "A") is None


def test_the_faster_target_is_that_of_the_nearest_sizes():
    tuned = Tuned((entry(1000, time=5), entry(1000, "triton", time=4), entry(8000, time=30)))
    assert tuned.faster_target(entry(1200).problem, "A") == "triton"
    assert tuned.faster_target(entry(8000).problem, "A") == "cuda"
    assert tuned.faster_target(entry(8000).problem, "B") is None


def test_an_entry_outlives_a_change_in_what_the_forward_saves(spec):
    def stored(saved):
        save_tuned(spec, [replace(entry(card=saved), problem=Problem(f"x:float32 d_y:float32 {saved}", ()))])
        return next(each.problem for each in read_tuned(spec).entries if each.card == saved)

    assert stored("y_sum:float32 y_sum.stride0=1") == stored("total:half") != stored("")


def test_a_problem_tells_apart_what_needs_other_tiles(spec):
    def problem(shape=(8, 64), **more):
        call = bind_workload(spec, Workload("", {"S": shape}, **more))
        return problem_of(spec, call.choices, call.op, call.values(call.op))

    assert problem().distance(problem((1024,))) == 2
    assert problem(dtype="float16") == problem(dtype="bfloat16")
    others = [problem(), problem(dtype="float16"), problem(params={"way": "down"}), problem(strides={"x": (80, 1)})]
    assert len({each.variant for each in others}) == 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-20], "damaged"),
        (lambda text: "[]", "damaged"),
        (lambda text: text.replace('"warps": 4', '"warps": -1'), "damaged"),
        (lambda text: text.replace('"i": 1000', '"i": "wide"'), "damaged"),
        (lambda text: text.replace('"format": 1', '"format": 7'), "has format 7"),
        (lambda text: text.replace('"formula": "', '"formula": "0'), "stale"),
    ],
)
def test_an_unusable_file_warns_and_is_kept_when_the_tuner_replaces_it(spec, change, message):
    path = save_tuned(spec, [entry()])
    path.write_text(spoilt := change(path.read_text()))
    with pytest.warns(TunedFileWarning, match=message):
        assert read_tuned(spec) == Tuned()
    save_tuned(spec, [entry(7)])
    assert read_tuned(spec).entries == (entry(7),)
    assert path.with_name("double.tuned.json.bak").read_text() == spoilt


def passes_like(spec, entry):
    calls = [call for choices in spec.combinations() for _, call in _calls_like(spec, choices, entry)]
    if spec.name == "soft_margin_loss":  # which was also tuned on columns of a wider tensor
        sizes, strides = {"S": (entry.problem.sizes[0][1],)}, {"x": (85,), "target": (85,)}
        calls.append(bind_workload(spec, Workload("column", sizes, {"reduction": "none"}, "bfloat16", strides=strides)))
    for call in calls:
        for stage in ("forward", "training", "backward")[: 3 if call.op.differentiable else 1]:
            yield pass_of(call, stage, absent=spared_gradients(spec))


@pytest.mark.parametrize("name", sorted(path.name.partition(".")[0] for path in SPECS.glob("*.tuned.json")))
def test_every_shipped_entry_takes_effect_in_load(name, monkeypatch):
    """A kernel whose axes have merged since it was tuned is not compared."""
    monkeypatch.setattr(Pass, "program", lambda one, target, schedule, card: schedule)
    spec = shipped(name)
    planners = {target: codegen.load(spec, target)._planner for target in ("triton", "cuda")}
    entries = read_tuned(spec).entries
    assert entries
    for each in entries:
        found = passes_like(spec, each)
        one = next(one for one in found if problem_of(spec, one.call.choices, one.op, one.values) == each.problem)
        _, schedule = planners[each.target]._choose(one, TORCH, 0, replace(DEFAULT_CARD, name=each.card))
        taken, tuned = (
            {(kernel, frozenset(dict(tiling.blocks))): unordered(tiling) for kernel, tiling in side.tilings}
            for side in (schedule, each.schedule)
        )
        alike = taken.keys() & tuned.keys()
        assert alike, each
        assert {key: taken[key] for key in alike} == {key: tuned[key] for key in alike}


def unordered(tiling):
    return replace(tiling, blocks=tuple(sorted(tiling.blocks)), runs=tuple(sorted(tiling.runs)))


WRITER = """
import sys
from codegen.frontend import read_spec
from codegen.schedule.tiling import Schedule
from codegen.schedule.search.tuned import Entry, Problem, save_tuned
spec = read_spec(sys.argv[1])
print(flush=True)
sys.stdin.read()
for size in range(40):
    save_tuned(spec, [Entry(sys.argv[2], "cuda", Problem("", (("N", size),)), Schedule(()), 1.0, 1.0)])
"""


def test_two_tuners_write_one_file_and_a_reader_never_sees_half_of_it(spec):
    path, pipes = save_tuned(spec, []), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, spec.path, card], **pipes) for card in "AB"]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
    while any(writer.poll() is None for writer in writers):
        assert json.loads(path.read_text())["format"] == 1
    assert len(read_tuned(spec).entries) == 80
