"""The benchmark's logic, on tiny sizes and with a stand-in clock."""

import functools
import json
import math
import os
import re
from contextlib import closing, nullcontext
from dataclasses import replace

import pytest
from click.testing import CliRunner
from running import spec_of
from stand_ins import InlinePool, ScriptedApi, cpu_card

import codegen
from benchmarks import tables
from benchmarks.__main__ import main
from benchmarks.formulas.rows import SHIPPED, YOLO
from benchmarks.rows import FILES, OURS, PEERS, SPECS, Row, all_rows, kind_of_call
from benchmarks.targets import judge
from codegen.ir.spec import Workload
from codegen.schedule.tiling import Schedule, Tiling
from codegen.tuner import shrinking, trials
from codegen.tuner.jobs import Job
from codegen.tuner.worker_api import WorkerApi

pytest.importorskip("torch", reason="the peers are PyTorch")

ROWS = {row.name: row for row in all_rows()}
FIRST_OF_EACH_OP = {row.op: row for row in reversed(all_rows()) if row.family != "published"}


@pytest.fixture
def tiny(monkeypatch):
    monkeypatch.setattr(shrinking, "MOST_POINTS", 3000)
    return lambda row: replace(row, job=shrinking.shrink(row.job, {}))


@pytest.mark.parametrize(
    ("name", "forward", "backward"),
    [
        ("streaming/yolo_bce/80x134400/f32", 29, 43),
        ("streaming/soft_margin_loss/4x182403x91:mean/bf16", 89, 133),
        ("streaming/softmax/16384x4096/bf16", 89, 134),
        ("streaming/cross_entropy/4096x128256/bf16", 350, 700),
        ("streaming/adam/67108864/f32", 626, None),
        ("resize/resize_bilinear/8x64x64x256:128/f32", 56, 56),
    ],
)
def test_the_limit_counts_each_needed_tensor_once(name, forward, backward):
    job = ROWS[name].job
    assert round(job.fewest_bytes("forward") / 3e6) == forward
    assert backward is None or round(job.fewest_bytes("backward") / 3e6) == backward


def test_every_row_is_a_legal_call_with_a_name_of_its_own():
    assert len(ROWS) == len(all_rows()) == 17 + 3 + 6 + 24 + 1 + 11 + 64 + 180
    assert all(row.job.call.outputs for row in all_rows())


@pytest.mark.parametrize("op", FIRST_OF_EACH_OP)
def test_each_peer_computes_what_its_spec_does(op, tiny):
    from benchmarks import peers
    from codegen.tuner.benchmark import Benchmark

    row = tiny(FIRST_OF_EACH_OP[op])
    if row.family in ("fused", "unlisted"):  # these have no other plain version, so they get the closer tolerance
        row = replace(row, job=replace(row.job, workload=replace(row.job.workload, dtype="float32")))
    benchmark = Benchmark(cpu_card(), row.job)
    expected = benchmark.results(peers.reference(op), in_float64=True)
    for function in (peers.reference(op) if op == "dropout_add" else peers.eager(op), codegen.load(op, target="numpy")):
        assert (benchmark.time(function).backward is not None) == row.job.gradients
        assert benchmark.error(function, expected) <= benchmark.tolerance


def test_a_run_goes_on_past_a_failing_contender(tiny, tmp_path):
    from benchmarks import running

    good = tiny(ROWS["streaming/yolo_bce/80x8400/f32"])
    rows = [replace(tiny(ROWS["streaming/yolo_bce/80x8400/bf16"]), op="softmax"), good]  # a peer that does not fit
    running.run(rows, ["cuda", "eager"], tmp_path / "out.json", 600, 1, WorkerApi(cpu_card), print)
    document = json.loads((tmp_path / "out.json").read_text())
    failed, timed = (document["rows"][row.name]["contenders"] for row in rows)
    assert "TypeError" in failed["eager"]["failure"]
    assert timed["cuda"].get("correct"), timed
    assert timed["cuda"]["backward"] == timed["eager"]["both"] == 10
    assert "2 cells failed" in tables.text(document)
    result = CliRunner().invoke(main, ["tables", "--results", str(tmp_path / "out.json")], catch_exceptions=False)
    assert "| yolo_bce 80x8400 f32 |" in result.output
    (page := tmp_path / "page.md").write_text("a\n<!-- Streaming ops -->\n| old |\n\nb\n<!-- Resize -->\n| kept |\n")
    CliRunner().invoke(
        main, ["tables", "--results", str(tmp_path / "out.json"), "--into", str(page)], catch_exceptions=False
    )
    assert re.fullmatch(
        r"a\n<!-- Streaming ops -->\n\| Workload.*\n(\|.*\n)+\nb\n<!-- Resize -->\n\| kept \|\n", page.read_text()
    )
    assert page.with_suffix(".png").read_bytes().startswith(b"\x89PNG")


def test_the_unlisted_rows_cover_every_op_and_layout_and_no_workload():
    rows = [row for row in all_rows() if row.family == "unlisted"]
    apart = {path.stem for path in (*SHIPPED, YOLO)}  # the benchmark of formulas times these ops' files
    assert {row.op for row in rows} == {path.stem for path in SPECS.glob("*.yaml")} - apart
    layouts = {(row.op, layout) for row in rows for layout in (None, *row.job.call.op.layouts)}
    assert layouts == {(row.op, row.job.workload.layout) for row in rows}
    for row in rows:
        assert row.job.workload.sizes not in [each.sizes for each in row.job.call.spec.workloads.values()]
    assert max(math.prod(view.shape) for row in rows for view in row.job.call.inputs.values()) > 2**31
    mixed = ROWS["unlisted/rms_norm/8192x5120:mixed/bf16"].job.call
    assert [view.dtype for view in mixed.inputs.values()] == ["bfloat16", "float32"]


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("resize/resize_bilinear/8x64x64x256:128/f32", "workload"),
        ("resize/resize_bilinear/8x64x64x256:128/bf16", "dense"),
        ("dense/conv2d/res56:nchw/f32", "dense"),
        ("unlisted/conv2d/unet64:nhwc:mixed/bf16", "dense"),
        ("unlisted/rms_norm/8192x2048:broadcast/bf16", "strided"),
        ("streaming/soft_margin_loss/32x80x870:69600_1_80:none/f32", "strided"),
    ],
)
def test_a_call_is_on_a_workload_only_if_all_of_it_is(name, kind):
    assert kind_of_call(ROWS[name]) == kind


@pytest.mark.parametrize(
    "name",
    [
        "unlisted/add_rms_norm/8192x3584:mixed/bf16",
        "unlisted/softmax/8192x1001:transposed/f16",
        "unlisted/cross_entropy/2048x50257:broadcast/bf16",
        "unlisted/adam/1001/f32",
    ],
)
def test_the_generated_files_are_checked_and_timed(name, tiny):
    from benchmarks import cells

    row = tiny(ROWS[name])
    for contender in FILES:
        cell = cells.measure(WorkerApi(cpu_card), row, contender, contender == FILES[-1])
        assert cell.get("correct"), cell
        assert (cell["backward"] is not None) == row.job.gradients


@pytest.mark.parametrize(("upstream", "strides"), [(None, (5, 1)), ("broadcast", (0, 0)), ("transposed", (1, 3))])
def test_a_contender_gets_the_rows_upstream_gradient(upstream, strides):
    from benchmarks.row_benchmark import RowBenchmark

    def function(x):
        (y := 2 * x).register_hook(lambda gradient: seen.append(gradient.stride()))
        return y

    seen, job = [], Job(SPECS / "softmax.yaml", Workload("small", {"B": (3,), "D": 5}))
    RowBenchmark(cpu_card(), Row("unlisted", "softmax", "small", job, upstream)).results(function)
    assert seen == [strides]


def test_ours_are_held_against_each_other_too(tiny):
    from benchmarks import peers
    from benchmarks.row_benchmark import RowBenchmark

    benchmark = RowBenchmark(cpu_card(), tiny(ROWS["unlisted/softmax/8x50257/f32"]))
    above, below = (lambda x, by=by: peers.softmax(x) * (1 + by * benchmark.tolerance) for by in (0.7, -0.7))
    assert benchmark.check(above, is_ours=True) <= benchmark.tolerance < benchmark.check(below, is_ours=True)
    assert benchmark.check(below, is_ours=False) <= benchmark.tolerance


@pytest.mark.parametrize(("microseconds", "calls"), [(2e4, 3), (2e6, 1)])
def test_a_slow_contender_is_called_few_times(microseconds, calls, tiny, monkeypatch):
    from benchmarks.row_benchmark import RowBenchmark

    monkeypatch.setattr(cpu_card(), "microseconds", microseconds)
    seen, benchmark = [], RowBenchmark(cpu_card(), tiny(ROWS["unlisted/softmax/8x50257/f32"]))
    assert benchmark.time(lambda x: seen.append(x) or 2 * x).both == 2 * microseconds
    assert len(seen) == calls


def card_that_dies_under_the_triton_file():
    from benchmarks import files

    files.triton_function = lambda op, emulate: os._exit(1)
    return cpu_card()


def test_a_crash_is_charged_to_one_contender(tiny, tmp_path):
    from benchmarks import running

    row, api = tiny(ROWS["unlisted/yolo_bce/91x201600/f16"]), WorkerApi(card_that_dies_under_the_triton_file)
    document = running.run([row], ["cuda", *FILES], tmp_path / "out.json", 600, 1, api, print)
    cells = document["rows"][row.name]["contenders"]
    assert "the worker process died" in cells["file-triton"]["failure"]
    assert cells["cuda"].get("correct") and cells["file-cuda"].get("correct"), cells
    assert re.search(r"FAILED .* 1.00x +dense +yolo_bce 91x201600 f16\n", tables.text(document))


def file_results(slower):
    """Every contender takes 10, but for those that `slower` names with their row."""

    def cells(name):
        return {each: {"both": slower.get((name, each), 10), "correct": True} for each in (*OURS, *FILES)}

    return {name: {"contenders": cells(name)} for name, row in ROWS.items() if row.family != "published"}


def test_the_files_are_held_against_load():
    def of_files(rows):
        return [goal["status"] for goal in judge(rows) if "load's speed" in goal["target"]]

    listed, other = "detection/box_iou/8400/f32", "unlisted/softmax/65536x1000/bf16"
    assert of_files(file_results({(other, "file-cuda"): 39, (other, "file-triton"): 14})) == ["met"] * 6
    rows = file_results({(other, "file-triton"): 15, (listed, "file-cuda"): 12, (other, "file-cuda"): 41})
    assert of_files(rows) == ["met", "missed"] * 3
    assert of_files({listed: file_results({})[listed]}) == ["incomplete"] * 4
    unlisted = {name: row for name, row in rows.items() if name.startswith("unlisted")}
    page = tables.with_new_tables("<!-- Generated files -->\n", unlisted)
    assert "| Triton file | 64 of 126 | 0.99x | 0.67x | softmax 65536x1000 bf16 (0.67x); " in page


@pytest.mark.parametrize(("time", "status"), [(10.2, 0), (10.4, 1), (None, 1)])
def test_compare_fails_for_a_row_that_lost(time, status, tmp_path):
    name = "detection/box_iou/8400/f32"
    old = {name: {"contenders": {target: {"both": 10, "correct": True} for target in OURS}}}
    for file, rows in (("old", old), ("new", file_results({(name, "cuda"): time}))):
        (tmp_path / file).write_text(json.dumps({"card": "H100", "rows": rows}))
    result = CliRunner().invoke(main, ["compare", str(tmp_path / "old"), str(tmp_path / "new")], catch_exceptions=False)
    assert result.exit_code == status
    assert re.search(f"cuda +{name}\n\n", result.output)


def results(family, ours, peer, peers=PEERS, correct=True):
    def cell(time):
        return {"forward": time, "backward": time, "both": 2 * time, "peak_bytes": 1e6, "correct": correct}

    cells = dict.fromkeys(OURS, cell(ours)) | dict.fromkeys(peers, cell(peer))
    about = {"bytes": {"forward": 1e9}, "limit": {"forward": 87, "backward": 87}, "contenders": cells}
    return {name: about for name, row in ROWS.items() if row.family == family}


def statuses(rows):
    return [goal["status"] for goal in judge(rows)]


def test_targets_are_met_only_with_every_row_and_peer_measured():
    assert statuses(results("resize", 10, 50.1)) == ["met", "met"]
    assert statuses(results("resize", 10, 40)) == ["missed", "met"]
    assert statuses(results("resize", 10, 60, peers=["eager"])) == ["incomplete", "incomplete"]
    assert statuses(dict(list(results("resize", 10, 20).items())[1:])) == ["incomplete", "missed"]
    assert statuses(results("resize", 10, 60, correct=False)) == []
    assert statuses(results("streaming", 100, 98)) == ["missed", "met", "met"] * 2
    assert statuses(results("detection", 10, 26)) == ["met", "met", "missed", "met"]
    assert statuses(results("published", 10, 32))[:4] == ["met", "missed", "missed", "missed"]


def test_products_are_held_against_the_libraries_and_cuda_against_triton():
    rows = results("dense", 10, 11) | results("linear", 10, 8)
    assert statuses(rows) == ["met", "met", "missed", "missed", "met"]
    name = "dense/conv2d/res56:nhwc/bf16"
    cells = rows[name]["contenders"]
    rows[name] = {**rows[name], "contenders": {**cells, "cuda": {**cells["cuda"], "both": 50}}}
    assert judge(rows)[-1]["below"] == {name: 0.4}


@pytest.mark.parametrize(
    ("dtype", "fault", "passes"),
    [
        ("bfloat16", "rounded operands", True),
        ("bfloat16", "dropped term", False),
        ("bfloat16", "narrow sum", False),
        ("float32", "none", True),
        ("float32", "rounded operands", False),
    ],
)
def test_the_check_of_a_product_allows_only_what_the_language_does(dtype, fault, passes):
    import torch

    from benchmarks import peers
    from codegen.tuner.benchmark import Benchmark

    def product(x, weight, bias, activation):
        if fault == "narrow sum":
            return sum((a @ b.T for a, b in zip(x.split(16, 1), weight.split(16, 1), strict=True)), bias)
        left, right = x.float(), weight.float()
        if fault == "rounded operands":  # float16 has the digits of TF32
            narrow = torch.half if dtype == "float32" else x.dtype
            left, right = (left * 3).to(narrow).float(), (right / 3).to(narrow).float()
        first = int(fault == "dropped term")
        return (left[:, first:] @ right[:, first:].T + bias).to(x.dtype)

    job = FIRST_OF_EACH_OP["linear"].job
    workload = replace(job.workload, sizes={"B": (24,), "K": 4096, "N": 24}, params={}, dtype=dtype)
    benchmark = Benchmark(cpu_card(), replace(job, workload=workload, gradients=False), most_sets=1)
    assert (benchmark.error(product, benchmark.results(peers.linear, in_float64=True)) <= benchmark.tolerance) == passes


def test_the_libraries_run_without_tf32():
    from benchmarks import cells
    from codegen.runtime.workers import Worker

    flags = "[(b := __import__('torch').backends).cudnn.allow_tf32, b.cuda.matmul.allow_tf32, b.cudnn.benchmark]"
    with closing(Worker({}, functools.partial(cells.prepare, WorkerApi(cpu_card)))) as worker:
        assert worker.call(60, eval, flags, {}) == [False, False, True]


def test_a_grid_holds_whole_steps():
    from benchmarks.sweep import grids

    def around(schedules, kernel):
        steps = [(each, dict(each.tilings)[kernel].warps + step) for each in schedules for step in (-1, 1)]
        return [each.with_tiling(kernel, Tiling((), warps)) for each, warps in steps]

    default = Schedule((("a", Tiling((), 9)), ("b", Tiling((), 9))))
    for most, sizes in ((1, [(1, 2), (1, 2)]), (11, [(3, 6), (2, 4)])):
        assert [(grid.steps, len(grid.schedules)) for grid in grids(default, around, most).values()] == sizes


@pytest.mark.parametrize(("seconds", "status", "best"), [(600, "missed", 50), (1e-9, "incomplete", 100)])
def test_a_sweep_shows_what_the_search_missed(seconds, status, best, tmp_path, monkeypatch):
    from benchmarks import sweep

    monkeypatch.setattr(trials, "search", lambda space, first, shares, deadline: (first, True))
    blocks = "blocks: {forward: {N: [512, 256, 1024], warps: 2, stages: 1}}"
    path = spec_of(tmp_path, "x: float[N]", "y: float[N]", "y[i] = 2 * x[i]", blocks).path
    row = Row("streaming", "sample", "small", Job(path, Workload("small", {"N": 4096})))
    api = ScriptedApi(script=((1024, 50.0), (256, "wrong")))
    result = sweep.run(row, "cuda", sweep.Limits(600, seconds, 9), api, lambda: nullcontext([InlinePool()]))
    (found,) = result["passes"]
    assert (found["status"], found["microseconds"]) == (status, {"default": 100, "search": 100, "sweep": best})
    assert status in sweep.text(result)
    assert list(tmp_path.iterdir()) == [path]


def test_the_host_step_times_every_contender():
    from benchmarks import host

    assert list(host.measure(cpu_card(), ["cuda"], calls=1)) == ["torch.add", "eager", "cuda"]


def test_the_first_call_is_timed_with_a_cold_and_a_warm_cache():
    from benchmarks import host

    found = host.first_calls(cpu_card(), ["numpy"])["numpy"]
    assert {cache: list(seconds) for cache, seconds in found.items()} == {
        cache: ["import", "call"] for cache in ("cold", "warm")
    }


def test_flags_pick_rows():
    result = CliRunner().invoke(main, ["--rows", "yolo|adam", "--skip", "8400|5376|1001", "--dtypes", "f32", "list"])
    assert result.output.split() == ["streaming/yolo_bce/80x134400/f32", "streaming/adam/67108864/f32"]
    assert CliRunner().invoke(main, ["--rows", "nothing", "list"]).exit_code == 2
