"""Kernels broken on purpose. The checker must say so, on both routes."""

import re
import shlex

import pytest
from running import SPECS, on_kernel_targets

from codegen.checker import Options, check
from codegen.frontend import read_spec
from codegen.pipeline import BACKENDS

FAULTS = {
    "mask too wide": (r" < S\b", " <= S"),
    "mask too narrow": (r" < S\b", " < S - 1"),
    "wrong sign": (r" - (target\w*)", r" + \1"),
    "dropped term": (r" - target\w*(\[\w+\])?", ""),
}


def check_broken(monkeypatch, target, pattern, replacement, device=None):
    """The results of running mse_loss, which is a sum forward and pointwise backward, with its text changed."""
    with_helpers, changes = BACKENDS[target].with_helpers, []

    def broken(text):
        text, count = re.subn(pattern, replacement, with_helpers(text))
        changes.append(count)
        return text

    monkeypatch.setattr(BACKENDS[target], "with_helpers", broken)
    report = check([read_spec(SPECS / "mse_loss.yaml")], Options((target,), device, case="over", workers=0))
    assert any(changes), f"no kernel has {pattern} any more"
    assert not report.passed
    assert {result.check for result in report.failures} == {"load", "built"}
    for result in report.failures:
        assert not re.search("Traceback|refuses", result.detail), result.detail
    return report.failures


@on_kernel_targets
@pytest.mark.parametrize("fault", FAULTS)
def test_fault_is_found(fault, target, monkeypatch):
    check_broken(monkeypatch, target, *FAULTS[fault])


def test_missing_barrier_is_found(monkeypatch):
    # A GPU may hide the race, but the emulator runs the warps in both orders.
    check_broken(monkeypatch, "cuda", r"__syncthreads\(\);", "", device="cpu")


def test_an_instruction_that_only_the_assembler_refuses_is_found(monkeypatch):
    with_helpers = BACKENDS["cuda"].with_helpers
    wrong = '\n#ifdef __CUDA_ARCH__\n__global__ void wrong() { asm volatile("no.such.instruction;"); }\n#endif\n'
    monkeypatch.setattr(BACKENDS["cuda"], "with_helpers", lambda text: with_helpers(text) + wrong)
    report = check([read_spec(SPECS / "mse_loss.yaml")], Options(("cuda",), "cpu", case="double", workers=0))
    (failure,) = report.failures
    assert failure.check == "sm_90" and "does not compile" in failure.detail


def test_failure_gives_the_case_the_element_and_a_command(monkeypatch):
    failure = check_broken(monkeypatch, "triton", *FAULTS["wrong sign"], device="cpu")[0]
    title, element, x, _, command = (line.strip() for line in str(failure).splitlines())
    assert title == "mse_loss, case over, triton load: failed"
    assert re.match(r"loss\[\] is [\d.]+, but should be [\d.]+ ± ", element)
    assert x == "x: float32[1025]"
    path = shlex.quote(str(SPECS / "mse_loss.yaml"))
    assert command == f"repeat with: codegen test {path} --case over --target triton --device cpu"
