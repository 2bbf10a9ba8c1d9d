"""The examples of the tutorial and of the language reference do what those pages say."""

import re
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner
from spec_files import ROOT

from codegen.checker import Options, check, engine
from codegen.cli import main
from codegen.frontend import read_spec

NEED_A_GPU = ("codegen bench", "codegen tune")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def examples(page):
    """Each block's language, the file that its first line names if it names one, and its text."""
    return re.findall(r"```(\w+)\n(?:# (\w+\.\w+)\n)?(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def run(command):
    program, *words = shlex.split(command)
    result = CliRunner().invoke(main, words, catch_exceptions=False)
    assert (program, result.exit_code) == ("codegen", 0), f"{command}\n{result.output}"


def test_the_tutorial_up_to_tuning(monkeypatch):
    pytest.importorskip("torch")
    # Each worker process would import PyTorch again.
    monkeypatch.setattr(engine, "run_batches", lambda work, batches, *_: ((j, work(j)) for b in batches for j in b))
    for language, file, text in examples("tutorial.md"):
        if file:
            Path(file).write_text(text)
        elif language == "yaml":
            assert text == "# in unit_rows.yaml\n" + Path("unit_rows.yaml").read_text()
        elif language == "python":
            exec(text, {})
        elif not text.startswith(NEED_A_GPU):
            run(text)
    assert len([*Path("kernels/unit_rows").iterdir()]) == 3


@pytest.mark.gpu
def test_the_tutorials_tuning():
    for _, file, text in examples("tutorial.md"):
        if file:
            Path(file).write_text(text)
        elif text.startswith(NEED_A_GPU):
            for command in text.splitlines():
                run(command)
    assert Path("unit_rows.tuned.json").exists()


def test_the_specs_of_the_language_page_have_legal_calls_and_right_gradients():
    specs = []
    for _, file, text in examples("language.md"):
        Path(file).write_text(text)
        specs.append(read_spec(file))
    report = check(specs, Options(targets=(), workers=0))
    assert not [str(result) for result in report.results if result.status != "passed"]
    assert {result.spec for result in report.results} == {spec.name for spec in specs if spec.op({}).differentiable}
