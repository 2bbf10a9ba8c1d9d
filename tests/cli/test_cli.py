import itertools
import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from spec_files import spec_text
from stand_ins import InlinePool, ScriptedApi

from codegen.checker import Verdict
from codegen.checker.jobs import Outcome
from codegen.cli import main, tune
from codegen.frontend import find_spec, read_spec
from codegen.runtime.executors import driver

ROOT = Path(__file__).parents[2]
SQUARE = """\
inputs:
  x: float[N]
params:
  gain: float = 1
outputs:
  y: float[N]
forward: y[i] = gain * x[i] ** 2
backward: [x]
blocks:
  forward: {N: [256, 512], warps: 2}
  backward: {N: 256, warps: 2}
workloads:
  some: {N: 1000}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("square.yaml").write_text(SQUARE)


@pytest.fixture
def stand_in(monkeypatch):
    pytest.importorskip("torch", reason="timing needs PyTorch")
    api = ScriptedApi(script=((256, 20.0), (512, 10.0)))
    api.open_card().microseconds = 10.0
    monkeypatch.setattr(tune, "open_api", lambda targets: (api, ["0"]))
    monkeypatch.setattr("codegen.tuner.pools.LocalPool", lambda *_: InlinePool())


def codegen(line, status=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return json.loads(result.stdout) if "--json" in line else result.output


def test_help_imports_neither_triton_nor_pytorch():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "codegen", "--help"], cwd=ROOT, capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "click" in imported and not imported & {"triton", "torch", "cuda", "matplotlib"}


def test_the_manual_names_every_command_and_option():
    manual = (ROOT / "docs/commands.md").read_text()
    for name in main.list_commands(None):
        options = [option.opts[-1] for option in main.get_command(None, name).params if option.opts[0].startswith("-")]
        assert [word for word in (f"codegen {name}", *options) if word not in manual] == []


def test_a_new_spec_builds_and_passes_and_is_never_overwritten():
    assert codegen("new ops/mine --json") == {"written": ["ops/mine.yaml"]}
    assert len(codegen("build ops --json")["written"]) == 3
    report = codegen("test ops --set B=3 --set D=5 --target cuda --device cpu --json")
    assert report["passed"] and report["counts"]["passed"] >= 2
    Path("ops/mine.yaml").write_text("mine")
    assert "exists already" in codegen("new ops/mine", 2)
    assert Path("ops/mine.yaml").read_text() == "mine"


def test_check_writes_nothing_and_fails_while_the_output_is_stale():
    assert "stale: out/square/square.cu" in codegen("build . -o out --check", 1)
    assert not Path("out").exists()
    codegen("build . -o out")
    assert "up to date" in codegen("build square.yaml -o out --check")
    Path("square.yaml").write_text(SQUARE.replace("** 2", "** 3"))
    assert "out/square/square_triton.py" in codegen("build . -o out --check --json", 1)["stale"]


KILLED_BUILD = """
import os, sys
from codegen.cli import build, main
build.usable_cores = lambda: 1
each_spec = build._each_spec
build._each_spec = lambda *arguments: (os.kill(os.getpid(), 9) for _ in each_spec(*arguments))
main(["build", sys.argv[1]])
"""


def test_the_workers_of_a_killed_build_end(tmp_path):
    for name in "abc":
        Path(f"{name}.yaml").write_text(SQUARE)
    command = [sys.executable, "-c", KILLED_BUILD, tmp_path]
    # The workers share the pipes, which close only when all of them have ended.
    assert subprocess.run(command, cwd=ROOT, capture_output=True, timeout=120).returncode == -9


def test_one_bad_spec_leaves_the_output_alone():
    Path("zebra.yaml").write_text(SQUARE.replace("gain * x", "gian * x"))
    assert "zebra.yaml:7" in codegen("build .", 2)
    assert not Path("generated").exists()


def test_without_a_terminal_each_op_gets_a_line_when_it_is_done(monkeypatch, capsys):
    Path("cube.yaml").write_text(SQUARE.replace("** 2", "** 3"))
    printed = []

    def run_batches(work, batches, *_):
        for job in itertools.chain(*batches):
            printed.append(capsys.readouterr().err)
            yield job, Outcome(Verdict(compared=1))

    monkeypatch.setattr("codegen.checker.engine.run_batches", run_batches)
    main(["test", ".", "--case", "whole", "--target", "cuda"], standalone_mode=False)
    assert printed == [""] * 4 + ["cube: 4 passed\n"] + [""] * 3
    assert capsys.readouterr().err == "square: 4 passed\n"


def test_a_wrong_written_backward_fails_the_test_with_a_command_that_repeats_it():
    Path("square.yaml").write_text(SQUARE.replace("backward: [x]", "backward: |\n  d_x[i] = d_y[i] * x[i]"))
    output = codegen("test square.yaml --set N=7 --target cuda --device cpu", 1)
    assert "repeat with: codegen test square.yaml --set N=7" in output and "FAILED on CPU" in output
    assert "written backward: failed" in output and "Traceback" not in output


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("build nowhere.yaml", "there is no spec file nowhere.yaml"),
        ("build square.yaml --target metal", "'metal' is not one of triton, cuda"),
        ("build square.yaml --card H900", "there are no tuned results"),
        ("build square.yaml -o square.yaml/out", "square.yaml"),
        ("show square.yaml --workload somme", "did you mean some?"),
        ("show square.yaml --set N", "--set takes NAME=VALUE"),
        ("show square.yaml --set M=3", "no size or param named M"),
        ("show square.yaml --set N=many", "takes whole numbers"),
        ("show square.yaml --set N=-3", "cannot be -3"),
        ("show square.yaml --set N=3,4", "cannot be (3, 4)"),
        ("show square.yaml --set gain=high", "gain must be a number"),
        ("show square.yaml --set layout=nhwc", "no layout named nhwc"),
        ("show soft_margin_loss --stage backward --set reduction=most", "most"),
        ("show adam --stage backward", "has no gradients"),
        ("show conv2d --set groups=5", "groups = 5"),
        ("test square.yaml --dtype float8", "float8"),
        ("test square.yaml --against nothing", "FILE.py:FUNCTION"),
        ("tune mse_loss", "has no `workloads`"),
        ("tune square.yaml --budget 0", "--budget"),
        ("bench square.yaml --plot chart.doc", ".png"),
        ("new my-op", "my_op.yaml"),
    ],
)
def test_bad_input_gets_its_cause_and_status_2(line, message):
    assert message in codegen(line, 2)
    assert message in codegen(f"{line} --json", 2)["error"]


def test_two_specs_of_one_name_and_an_empty_folder_are_refused():
    Path("other").mkdir()
    assert "holds no .yaml file" in codegen("build other", 2)
    Path("other/square.yaml").write_text(SQUARE)
    assert "would both be the op square" in codegen("build . other", 2)


def test_the_shown_backward_can_be_pasted_into_the_spec():
    Path("square.yaml").write_text(SQUARE.replace("backward: [x]\n", codegen("show square.yaml --stage backward")))
    assert "d_x[i] =" in Path("square.yaml").read_text()
    codegen("test square.yaml --set N=7 --target cuda --device cpu")


def test_the_shown_backward_covers_every_choice():
    shown = codegen("show soft_margin_loss --stage backward")
    Path("pasted.yaml").write_text(find_spec("soft_margin_loss").read_text().replace("backward: [x]\n", shown))
    assert all(read_spec("pasted.yaml").op({"reduction": way}).written_backward for way in ("mean", "sum", "none"))


@pytest.mark.parametrize("options", ["index | value", "value | index"])
def test_the_shown_backward_leaves_out_a_choice_without_gradients(options):
    text = spec_text(
        'y = argmax(x[i] for i in N) if mode == "index" else max(x[i] for i in N)',
        outputs='y: int[] if mode == "index" else float[]',
        params=f"mode: {options}",
    )
    Path("best.yaml").write_text(text + "backward: [x]\n")
    shown = codegen("show best.yaml --stage backward")
    assert codegen("show best.yaml --stage backward --set mode=value") == shown
    assert "no gradients with these choices" in codegen("show best.yaml --stage backward --set mode=index", 2)
    Path("best.yaml").write_text(text + shown)
    assert read_spec("best.yaml").op({"mode": "value"}).written_backward


def test_what_a_users_file_prints_stays_out_of_the_json():
    Path("loud.py").write_text("print('loading')\ndef square(x, gain):\n    return gain * x * x\n")
    assert codegen("test square.yaml --set N=3 --target cuda --device cpu --against loud.py:square --json")["passed"]


def test_show_prints_kernels_and_source():
    assert "by 256" in codegen("show square.yaml")
    assert "for any sizes" in codegen("show mse_loss")
    assert "@triton.jit" in codegen("show square.yaml --stage triton")
    assert "__global__" in codegen("show square.yaml --stage cuda --json")["text"]["square"]
    summed, each = (codegen(f"show soft_margin_loss --stage backward --set reduction={way}") for way in ("sum", "none"))
    assert "d_loss[" in each and "d_loss[" not in summed


def test_doctor_agrees_with_the_driver():
    report = codegen("doctor --json")
    assert len(report["gpus"]) == driver.device_count()
    assert report["targets"]["cuda"]["run"]["works"] == bool(report["gpus"])
    assert "run on a GPU" in codegen("doctor")


@pytest.mark.parametrize("command", ["tune", "bench"])
def test_without_a_gpu_nothing_is_timed_or_recorded(command):
    if driver.device_count():
        pytest.skip("this machine has a GPU")
    assert "cannot run on a GPU here" in codegen(f"{command} square.yaml", 1)
    assert [path.name for path in Path().iterdir()] == ["square.yaml"]


def test_what_tune_finds_is_built_until_the_formula_changes(stand_in):
    results = codegen("tune square.yaml --target cuda --budget 600 --json")["results"]
    assert [(each["stage"], each["default"], each["tuned"]) for each in results] == [
        ("forward", 20, 10),
        ("backward", 20, 20),
    ]
    assert "written: " in codegen("tune square.yaml --target cuda --budget 600")
    assert "by 512" in codegen("show square.yaml --target cuda --card stand")
    Path("square.yaml").write_text(SQUARE.replace("** 2", "** 3"))
    output = codegen("show square.yaml --target cuda")
    assert "warning: square.tuned.json is stale" in output and "by 512" not in output


def test_bench_times_a_users_function_and_fails_if_it_is_wrong(stand_in):
    pytest.importorskip("matplotlib", reason="needs the plot extra")
    Path("mine.py").write_text("print('loading')\ndef right(x):\n    return x * x\ndef wrong(x):\n    return 2 * x\n")
    report = codegen("bench square.yaml --target cuda --against mine.py:right --plot chart.svg --json")
    assert [each["contender"] for each in report["results"]] == ["cuda", "mine.py:right"]
    ours = report["results"][0]
    assert (ours["forward"]["bytes_per_second"], ours["backward"]["bytes_per_second"]) == (8e8, 12e8)
    assert ours["forward"]["share_of_limit"] == pytest.approx(8000 / (3 * 4 * 4096))
    assert "mine.py:right" in Path("chart.svg").read_text()
    assert "differs from cuda" in codegen("bench square.yaml --target cuda --against mine.py:wrong", 1)
    assert "takes no gain" in codegen("bench square.yaml --target cuda --against mine.py:right --set gain=2", 2)


def test_bench_takes_a_built_in_function(stand_in):
    Path("built_in.py").write_text("from torch import square")
    report = codegen("bench square.yaml --target cuda --against built_in.py:square --json")
    assert [(each["contender"], each["problem"]) for each in report["results"]][1] == ("built_in.py:square", "")


@pytest.mark.gpu
def test_bench_on_a_gpu():
    command = [sys.executable, "-m", "codegen", "bench", find_spec("rms_norm"), "--json"]
    results = json.loads(subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout)["results"]
    assert [each["contender"] for each in results if each["backward"] and not each["problem"]] == ["triton", "cuda"]
