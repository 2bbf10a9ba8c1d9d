"""The command under a failure runs the same check on the same data."""

import json
import shlex
import zlib

import pytest
from click.testing import CliRunner
from spec_files import write_spec

from codegen.checker import Verdict, engine, jobs
from codegen.cli import main


def failures(words):
    result = CliRunner().invoke(main, [*words, "--json"], catch_exceptions=False)
    assert result.exit_code == 1, result.output
    return json.loads(result.stdout)["results"]


@pytest.mark.parametrize(
    "options",
    ["", "--seed 3 --dtype float16", "--workload some --dtype bfloat16 --dtype float64", "--set B=2,3 --set mode=b"],
)
def test_the_command_of_a_failure_repeats_it(options, tmp_path, monkeypatch):
    def fail_with_a_digest(job):
        trial = jobs._trial(job.subject)
        data = b"".join(array.tobytes() for array in trial.arrays.values())
        return Verdict("failed", f"{trial.case!r} {zlib.crc32(data)}")

    monkeypatch.setattr(jobs, "_verdict", fail_with_a_digest)
    monkeypatch.setattr(engine, "run_batches", lambda work, batches, *_: ((j, work(j)) for b in batches for j in b))
    (folder := tmp_path / "Pat's specs").mkdir()
    keys = {"params": "mode: a | b", "tests": "mine: {B: [3]}", "workloads": "some: {B: [5], dtype: float16}"}
    path = write_spec(folder, "y[*b] = x[*b]", "x: float[*B]", "y: float[*B]", backward="[x]", **keys)
    found = failures(["test", str(path), *options.split()])
    for failure in found[:: len(found) // 8 + 1]:
        again = failures(shlex.split(failure["command"])[1:])
        assert {**failure, "seconds": 0} in [{**each, "seconds": 0} for each in again], failure["command"]
