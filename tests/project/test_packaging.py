"""The wheel works away from the checkout, and a missing package is answered with the command that installs it."""

import ctypes
import importlib.metadata
import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from codegen.errors import UnavailableError
from codegen.runtime.executors import cuda_compiler

ROOT = Path(__file__).parents[2]


def test_the_installed_wheel_makes_builds_and_tests_a_spec(tmp_path):
    pytest.importorskip("hatchling", reason="needs the test extra, to build the wheel without a network")
    site, work = tmp_path / "site", tmp_path / "work"
    work.mkdir()

    def run(*command):
        env = os.environ | {"PYTHONPATH": str(site)}
        done = subprocess.run(command, cwd=work, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    offline = "--no-index", "--no-deps", "--no-build-isolation"
    run(sys.executable, "-m", "pip", "install", *offline, "--no-cache-dir", "--target", site, ROOT)  # by way of a wheel
    sources = [path for path in (ROOT / "codegen").rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    assert [path for path in sources if not (site / path.relative_to(ROOT)).exists()] == []
    assert sorted(os.listdir(site / "codegen/specs")) == sorted(os.listdir(ROOT / "specs"))
    where = run(sys.executable, "-c", "from codegen.frontend import find_spec; print(find_spec('softmax'))")
    assert where.strip() == str(site / "codegen/specs/softmax.yaml")

    codegen = site / "bin/codegen"
    run(codegen, "new", "mine")
    run(codegen, "build", "mine.yaml")
    assert {"mine.cu", "mine.h", "mine_triton.py"} <= set(os.listdir(work / "generated/mine"))
    assert "passed on" in run(codegen, "test", "mine.yaml", "--target", "cuda", "--case", "pairs")


LACKING = """
import json, sys
sys.modules.update(dict.fromkeys(["cuda", "matplotlib", "ray", "torch", "triton", "wgpu"]))  # importing one now fails
import codegen, numpy
from click.testing import CliRunner
from codegen.cli import main
from codegen.runtime.executors import driver, executor
from codegen.tuner.pools import ray_pools

def error_of(attempt):
    try:
        attempt()
    except codegen.UnavailableError as error:
        return str(error)

print(json.dumps({
    "triton": error_of(lambda: codegen.load("softmax", "triton", emulate=True)(numpy.ones(3))),
    "cuda-toolkit": error_of(lambda: executor("cuda", 0)),
    "cuda-bindings": error_of(driver.api),
    "ray": error_of(ray_pools("local", None).__enter__),
    "wgpu": error_of(lambda: executor("wgsl", None)),
    "matplotlib": CliRunner().invoke(main, "bench softmax --plot chart.svg").output,
    "torch": CliRunner().invoke(main, "doctor").output,
}))
"""


def test_a_missing_package_is_answered_with_the_command_that_installs_it():
    done = subprocess.run([sys.executable, "-c", LACKING], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    messages = json.loads(done.stdout)
    assert [message for message in messages.values() if "codegen-kernels" in message or ".[" in message] == []
    for package, message in messages.items():
        assert any(package in command for command in message.split("pip install ")[1:]), message


@pytest.mark.parametrize(
    ("driver", "installed", "major"),
    [(12080, {"cuda-bindings": "13.0.1"}, 12), (13000, {"cuda-bindings": "12.9.4"}, 12), (13010, {}, 13), (0, {}, 13)],
)
def test_the_advice_suits_the_driver_and_what_is_installed(driver, installed, major, monkeypatch):
    def version(package):
        if package not in installed:
            raise importlib.metadata.PackageNotFoundError(package)
        return installed[package]

    library = SimpleNamespace(cuDriverGetVersion=lambda pointer: setattr(pointer._obj, "value", driver))
    monkeypatch.setattr(importlib.metadata, "version", version)
    monkeypatch.setattr(ctypes, "CDLL", lambda name: library)
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    with pytest.raises(UnavailableError) as refusal:
        cuda_compiler._toolchain.__wrapped__()
    assert str(refusal.value).endswith(f"'cuda-bindings=={major}.*' 'cuda-toolkit[nvrtc,cudart]=={major}.*'")
