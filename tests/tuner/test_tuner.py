"""The tuner on real kernels, emulated, with a scripted clock."""

import json
import math
import os
import pickle
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
from stand_ins import InlinePool, ScriptedApi, cpu_card, tile_of, without_last_tile

from codegen.checker.sizes import work
from codegen.errors import UnavailableError
from codegen.frontend import find_spec, read_spec
from codegen.ir.spec import Workload
from codegen.runtime.passes import pass_of
from codegen.runtime.workers import ClosedError, Worker
from codegen.schedule.device import CARDS, DEFAULT_CARD
from codegen.schedule.search.tuned import read_tuned
from codegen.schedule.tiling import Schedule, Tiling
from codegen.tuner import building
from codegen.tuner.card import Gpu
from codegen.tuner.jobs import Job, Task
from codegen.tuner.pools import LocalPool, local_pools, ray_pools
from codegen.tuner.search import Trial, search
from codegen.tuner.shrinking import MOST_POINTS, shrink
from codegen.tuner.trials import Outcome, Trials
from codegen.tuner.tuning import Settings, tune

torch = pytest.importorskip("torch", reason="timing needs PyTorch")

SPEC = """
inputs:
  x: float[N]
outputs:
  y: float[N]
forward: y[i] = 2 * x[i] + 1
blocks:
  forward: {N: [512, 256, 1024, 2048], warps: 2, stages: 1}
"""


@pytest.fixture
def job(tmp_path):
    """Its size differs from test to test, so that no test resumes another's search."""
    (tmp_path / "affine.yaml").write_text(SPEC)
    return Job(tmp_path / "affine.yaml", Workload("some", {"N": 8200 + 8 * next(SIZES)}))


SIZES = iter(range(1000))


def logged(job):
    return [json.loads(line) for line in job.path.with_name("log.jsonl").read_text().splitlines()]


def run(job, script, pools=None, budget=600):
    """The winner's tile, and each tile's status in this run."""
    log = job.path.with_name("log.jsonl")
    log.write_text("")
    api = ScriptedApi(script=tuple(script.items()))
    (outcome,) = tune([job], pools or [InlinePool()], api, Settings(("cuda",), budget, log)).outcomes
    statuses = {next(iter(r["schedule"]["tilings"].values()))["blocks"]["i"]: r["status"] for r in logged(job)}
    saved = read_tuned(read_spec(job.path)).entries
    assert saved == ((outcome.entry,) if outcome.entry else ())
    return outcome.entry and tile_of(outcome.entry.schedule), statuses


def test_the_search_walks_to_the_fastest_tile(job):
    winner, statuses = run(job, {512: 50.0, 1024: 40.0, 2048: 30.0})
    assert (winner, statuses) == (2048, dict.fromkeys((256, 512, 1024, 2048), "ok"))
    (entry,) = read_tuned(job.call.spec).entries
    assert (entry.card, entry.microseconds, entry.default_microseconds) == ("Stand-in", 30, 50)
    first = logged(job)[0]
    assert first["default"] and first["kernels"][0]["registers"] > 0
    assert first["fewest_bytes"] == 8 * job.workload.sizes["N"]


@pytest.mark.parametrize(
    ("action", "status"), [("wrong", "wrong"), ("does not compile", "failed"), ("spills", "pruned"), ("lucky", "ok")]
)
def test_a_bad_candidate_is_recorded_and_cannot_win(job, action, status):
    winner, statuses = run(job, {512: 50.0, 256: action})
    assert (winner, statuses[256]) == (512, status)


def test_a_gain_within_the_noise_leaves_the_default(job):
    assert run(job, {512: 50.0, 256: 49.8})[0] == 512


def test_a_fault_that_the_default_shares_is_found_by_the_reference(job, monkeypatch):
    build = building.build
    monkeypatch.setattr(building, "build", lambda *arguments: without_last_tile(build(*arguments)))
    winner, statuses = run(job, {512: 50.0})
    assert (winner, statuses[512]) == (None, "wrong")


class ImpatientPool(LocalPool):
    """Waits briefly for the candidate that hangs, and long for the others, so that a busy machine changes nothing."""

    def measure(self, seconds, function, *arguments):
        hangs = any(isinstance(each, building.Built) and tile_of(each.schedule) == 2048 for each in arguments)
        return super().measure(1 if hangs else 600, function, *arguments)


def test_a_crash_and_a_hang_cost_only_their_own_trials(job):
    job.path.write_text(SPEC.replace("256, ", ""))
    with closing(ImpatientPool("0", 1, cpu_card)) as pool:
        winner, statuses = run(job, {512: 50.0, 1024: "crashes", 2048: "hangs"}, [pool])
    assert (winner, statuses) == (512, {512: "ok", 1024: "crashed", 2048: "hung"})


def test_an_interrupted_run_resumes_and_a_finished_one_starts_afresh(job):
    with pytest.raises(KeyboardInterrupt):
        run(job, {512: 50.0, 256: "wrong", 1024: 40.0, 2048: "interrupted"})
    first = [record["schedule"] for record in logged(job)]
    assert run(job, {512: 50.0, 256: "wrong", 1024: 40.0, 2048: 30.0})[0] == 2048
    assert len(first) >= 2 and not any(record["schedule"] in first for record in logged(job))
    assert run(job, {512: 50.0, 2048: 30.0})[0] == 2048 and logged(job)[0]["schedule"] == first[0]


def test_a_budget_that_ends_before_the_search_keeps_the_earlier_winner(job, monkeypatch):
    script, tune_task = {512: 50.0, 1024: 40.0, 2048: 30.0}, Trials.tune
    assert run(job, script)[0] == 2048
    monkeypatch.setattr(Trials, "tune", lambda self, known, deadline: tune_task(self, known, time.monotonic()))
    assert run(job, script) == (2048, {512: "ok", 2048: "ok"})


def test_a_node_that_is_lost_at_the_start_gives_a_plain_error(job):
    class LostPool(InlinePool):
        def measure(self, seconds, function, *arguments):
            raise ClosedError("a Ray node was lost")

    with pytest.raises(UnavailableError, match="cannot open the GPU: a Ray node was lost"):
        run(job, {}, [LostPool()])


def test_with_no_time_left_nothing_is_recorded(job):
    assert run(job, {}, budget=1e-9) == (None, {})


@pytest.mark.parametrize(("name", "sizes"), [("rms_norm", {"B": (9,), "D": 64}), ("adam", {"S": (1000,)})])
def test_saved_values_and_overwritten_inputs_pass_both_checks(name, sizes, tmp_path, monkeypatch):
    near = building.neighbours
    monkeypatch.setattr(building, "neighbours", lambda *arguments: near(*arguments)[:1])
    (tmp_path / f"{name}.yaml").write_bytes(find_spec(name).read_bytes())
    job = Job(tmp_path / f"{name}.yaml", Workload("some", sizes, dtype="bfloat16"))
    outcomes = tune([job], [InlinePool()], ScriptedApi(), Settings(("cuda",), 600)).outcomes
    assert [each.task.stage for each in outcomes] == list(job.stages)
    assert [(each.note, *dict(each.trials)) for each in outcomes] == [("", "ok")] * len(outcomes)
    assert len(read_tuned(job.call.spec).entries) == len(outcomes)


def test_a_kernel_that_the_host_repeats_is_timed_once_and_counts_for_every_launch(job, monkeypatch):
    from codegen.tuner import measuring

    setup = building.set_up(Task(job, "cuda", "forward"), DEFAULT_CARD)
    staged, timed = setup.default.staged, []
    (call,), (cluster,) = staged.calls, dict(setup.default.schedule.tilings)
    step = replace(call, source=replace(call.source, name="step", kernel=replace(call.source.kernel, cluster="step")))
    looped = replace(staged, calls=(call, *[step] * 99), pointers=staged.pointers * 100)
    setup = replace(setup, default=replace(setup.default, pickled=pickle.dumps(looped)))
    # Each launch takes a microsecond.
    monkeypatch.setattr(measuring, "_launches", lambda card, target, head, sets: [lambda: len(head.calls)])
    monkeypatch.setattr(cpu_card(), "time", lambda calls, seconds: timed.append(calls[0]()) or timed[-1])
    assert measuring.shares(cpu_card(), setup) == {cluster: 0.01, "step": 0.99}
    assert timed == [1, 2, 100]


def test_a_winner_is_still_itself_when_it_is_loaded():
    for name in ("yolo_bce", "layer_norm"):
        job = Job(find_spec(name), next(iter(read_spec(find_spec(name)).workloads.values())))
        for task in (Task(job, target, stage) for target in ("triton", "cuda") for stage in job.stages):
            default = pass_of(job.call, task.stage).schedule(task.target, card=DEFAULT_CARD)
            kernels = dict(default.tilings)
            near = [each for kernel in kernels for each in building.neighbours(task, default, kernel, DEFAULT_CARD)]
            assert near and [building.adapt(task, each, DEFAULT_CARD) for each in near] == near


def test_the_default_and_the_candidates_fit_the_card_that_times_them(monkeypatch):
    """The workers that choose tiles see no GPU, and this card has less than half of an H100's shared memory."""
    card, workload = CARDS["sm_86"], Workload("large", {"B": (8192,), "K": 4096, "N": 4096}, dtype="float16")
    task = Task(Job(find_spec("linear"), workload, gradients=False), "cuda", "forward")
    monkeypatch.setattr(Trials, "tune", lambda self, known, deadline: searched.append(self) or Outcome(task))
    monkeypatch.setattr(ScriptedApi, "identify", lambda self: ("Small card", card))
    searched, one = [], pass_of(task.job.call, "forward")
    tune([task.job], [InlinePool()], ScriptedApi(), Settings(("cuda",), 600))
    (trials,) = searched
    assert trials.default == one.schedule("cuda", card=card) != one.schedule("cuda", card=DEFAULT_CARD)
    near = [each for kernel, _ in trials.default.tilings for each in trials.neighbours(trials.default, kernel)]
    assert near and [one.schedule("cuda", each, card) for each in near] == near


@pytest.mark.parametrize("path", sorted(find_spec("softmax").parent.glob("*.yaml")), ids=lambda path: path.stem)
def test_every_workload_shrinks_to_what_the_reference_does_quickly(path):
    for workload in read_spec(path).workloads.values():
        call = shrink(Job(path, workload), {}).call
        assert MOST_POINTS / 4 < work(call.op, call.symbols) <= MOST_POINTS


def test_shrinking_keeps_several_tiles_along_a_row():
    job = Job(find_spec("softmax"), Workload("", {"B": (4096,), "D": 32768}))
    assert shrink(job, {"D": 4096}).workload.sizes["D"] > 4096


class Bowl:
    """Two kernels, each with a best block far from its default."""

    def neighbours(self, schedule, kernel):
        warps = dict(schedule.tilings)[kernel].warps
        return [schedule.with_tiling(kernel, Tiling((), warps + step)) for step in (-1, 1)]

    def run(self, schedules, deadline):
        costs = [[(t.warps - best) ** 2 for (_, t), best in zip(s.tilings, (9, 2), strict=True)] for s in schedules]
        return [Trial(schedule, "ok", 10 + sum(cost)) for schedule, cost in zip(schedules, costs, strict=True)]


def test_each_kernel_is_searched_in_turn_until_the_deadline():
    first = Bowl().run([Schedule((("a", Tiling((), 5)), ("b", Tiling((), 5))))], math.inf)
    ranked, finished = search(Bowl(), first, {}, time.monotonic() + 1000)
    assert finished and [tiling.warps for _, tiling in ranked[0].schedule.tilings] == [9, 2] and len(ranked) < 20
    assert search(Bowl(), first, {}, time.monotonic()) == (first, False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.float64])
def test_agreement_allows_rounding_and_nothing_more(dtype):
    from codegen.tuner.arrays import agree, poison, relative_error

    expected = torch.linspace(-3, 3, 1001, dtype=dtype)
    assert agree(torch.nextafter(expected, expected + 1), expected)
    for spoil in (poison, torch.Tensor.zero_, lambda flat: flat.fill_(math.nan)):
        found = expected.clone()
        spoil(found[-1:])
        assert not agree(found, expected) and relative_error(found, expected) > 0.01


def test_equal_infinities_are_no_error_and_hide_none():
    from codegen.tuner.arrays import relative_error

    expected = torch.tensor([3, 4, -math.inf])
    assert relative_error(expected.clone(), expected) == 0
    assert relative_error(torch.tensor([3, 5, -math.inf]), expected) == pytest.approx(0.2)
    for last in (math.inf, math.nan, 0):
        assert relative_error(torch.tensor([3.0, 4, last]), expected) == math.inf


class FakeCuda:
    """As much of `torch.cuda` as timing uses. A kernel takes 5 microseconds, and starting a graph takes 3."""

    def __init__(self):
        self.now, self.recording = 0.0, None

    def kernel(self):
        if self.recording:
            self.recording.microseconds += 5
        else:
            self.now += 5

    def CUDAGraph(self):
        graph = SimpleNamespace(microseconds=3)
        graph.capture_begin = lambda: setattr(self, "recording", graph)
        graph.capture_end = lambda: setattr(self, "recording", None)
        graph.replay = lambda: setattr(self, "now", self.now + graph.microseconds)
        return graph

    def Event(self, enable_timing):
        event = SimpleNamespace(synchronize=self.synchronize, elapsed_time=lambda later: (later.at - event.at) / 1e3)
        event.record = lambda: setattr(event, "at", self.now)
        return event

    def synchronize(self):
        assert not self.recording


@pytest.mark.parametrize("sets", [1, 3, 16])
def test_a_graph_is_made_long_enough_to_hide_its_start(sets):
    card = Gpu.__new__(Gpu)
    card._cuda = cuda = FakeCuda()
    assert card.once(cuda.kernel) == pytest.approx(5)
    assert card.time([cuda.kernel] * sets, 0.01) == pytest.approx(5, rel=0.01)


def test_a_hung_worker_ends_when_its_parent_is_killed():
    script = "import os, time; from codegen.runtime.workers import Worker; w = Worker({})\n"
    script += "print(w.call(60, os.getpid), flush=True); w.call(600, time.sleep, 600)"
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as parent:
        assert int(parent.stdout.readline()) != parent.pid
        parent.kill()
        parent.communicate(timeout=60)  # the worker shares the pipe, which closes only when it has ended


def test_a_worker_keeps_its_state_and_its_output_off_stdout(capfd):
    worker = Worker({"SOME_SETTING": "1"})
    worker.call(60, os.write, 1, b"noise")
    assert worker.call(60, os.getpid) == worker.call(60, os.getpid) != os.getpid()
    assert worker.call(60, os.getenv, "SOME_SETTING") == "1"
    worker.close()
    assert capfd.readouterr() == ("", "noise")


def test_a_worker_does_not_import_the_files_of_the_current_folder(tmp_path, monkeypatch):
    (tmp_path / "pickle.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    with closing(Worker({})) as worker:
        assert worker.call(60, abs, -3) == 3


def test_the_call_after_an_interrupted_one_gets_its_own_answer():
    with closing(Worker({})) as worker:
        worker.call(60, int)
        with mock.patch.object(Connection, "poll", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
            worker.call(60, abs, -1)
        assert worker.call(60, abs, -3) == 3


def test_ray_spreads_workloads_over_its_free_gpus(job, monkeypatch):
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # keeps Ray on loopback
    monkeypatch.setenv("HOME", str(job.path.parent))  # Ray leaves files there
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(Path(__file__).parents[1]), *sys.path]))
    clusters = pytest.importorskip("ray.cluster_utils", reason="needs ray, which `make campaign` installs")
    # Even with no dashboard and no statistics, this part of a head node would ask cloud metadata services where it is.
    monkeypatch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
    head = {"num_cpus": 2, "num_gpus": 3, "include_dashboard": False, "node_ip_address": "127.0.0.1"}
    cluster = clusters.Cluster(initialize_head=True, head_node_args=head)
    jobs = [job, replace(job, workload=Workload("more", {"N": 20000}))]
    try:
        ray = sys.modules["ray"]
        ray.init(address=cluster.address)
        assert ray.util.placement_group([{"GPU": 1}], name="another job", lifetime="detached").wait(60)
        ray.shutdown()
        with ray_pools(cluster.address, cpu_card) as pools:
            assert len(pools) == 2
            assert len({each.measure(60, os.getenv, "CUDA_VISIBLE_DEVICES") for each in pools}) == 2
            api = ScriptedApi(script=((512, 50.0), (256, "crashes"), (1024, 40.0)))
            outcomes = tune(jobs, pools, api, Settings(("cuda",), 600)).outcomes
    finally:
        cluster.shutdown()
    assert [each.note for each in outcomes] == ["", ""]
    assert [(tile_of(each.entry.schedule), "crashed" in dict(each.trials)) for each in outcomes] == [(1024, True)] * 2


@pytest.mark.gpu
def test_a_search_runs_to_its_end_on_a_gpu(job):
    from codegen.tuner.worker_api import WorkerApi

    job, api = replace(job, workload=Workload("large", {"N": 2**25})), WorkerApi()
    with local_pools(["0"], api.open_card) as pools:
        tuning = tune([job], pools, api, Settings(budget=300))
    assert all(each.entry and each.finished and dict(each.trials).keys() == {"ok"} for each in tuning.outcomes)
    assert len(tuning.limits) == 1
