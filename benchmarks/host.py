"""The host's time for one call of an op so small that the GPU is never the one to wait for."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

import codegen
from codegen.build.files import render
from codegen.frontend import find_spec, read_spec
from codegen.runtime.executors import cache
from codegen.runtime.executors.triton_compiler import import_file
from codegen.tuner.arrays import relative_error
from codegen.tuner.benchmark import tolerance_for
from codegen.tuner.card import Card, Thunk

ELEMENTS = 1024
ROUNDS = 15
FILE = "triton file"  # the contender that `codegen build` writes
CACHES = ("CODEGEN_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH")


def measure(card: Card, targets: Sequence[str], calls: int = 200) -> dict[str, float]:
    """Microseconds per call: the median of rounds that the contenders take in turns."""
    x, signs = torch.randn(ELEMENTS, device=card.device), torch.randn(ELEMENTS, device=card.device).sign()

    def ours(target: str) -> Thunk:
        op = _built_op() if target == FILE else codegen.load("soft_margin_loss", target, emulate=card.number is None)
        expected = F.soft_margin_loss(x.double(), signs.double(), reduction="none")
        if relative_error(op(x, signs, reduction="none"), expected) > tolerance_for(["float32"]):
            raise RuntimeError(f"the {target} target's result is wrong")
        return lambda: op(x, signs, reduction="none")

    def per_call(call: Thunk) -> float:
        card.once(call)  # which waits until the queue of launches is empty
        start = time.perf_counter()
        for _ in range(calls):
            call()
        return (time.perf_counter() - start) / calls * 1e6

    contenders: dict[str, Thunk] = {
        "torch.add": lambda: torch.add(x, signs),
        "eager": lambda: F.soft_margin_loss(x, signs, reduction="none"),
        **{target: ours(target) for target in [*targets, *[FILE] * (card.number is not None)]},
    }
    rounds = [{name: per_call(call) for name, call in contenders.items()} for _ in range(ROUNDS)]
    return {name: statistics.median(each[name] for each in rounds) for name in contenders}


def _built_op() -> Any:
    (text,) = render(read_spec(find_spec("soft_margin_loss")), ["triton"]).values()
    return import_file(cache.text_file(text, ".py")).soft_margin_loss


def first_calls(card: Card, targets: Sequence[str]) -> dict[str, dict[str, dict[str, float]]]:
    """What `first_call.py` measures, by target: with empty disk caches, and then with what that process left in them.

    The processes import PyTorch side by side, which takes most of the time, and are then timed one after another.
    """
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))

        def start(target: str) -> subprocess.Popen[str]:
            command = [sys.executable, "-m", "benchmarks.first_call", target, str(card.device)]
            env, pipe = os.environ | {name: str(root / target / name) for name in CACHES}, subprocess.PIPE
            process = subprocess.Popen(
                command, cwd=Path(__file__).parents[1], env=env, stdin=pipe, stdout=pipe, text=True
            )
            return stack.enter_context(process)

        processes = {target: {state: start(target) for state in ("cold", "warm")} for target in targets}
        for process in (process for pair in processes.values() for process in pair.values()):
            assert process.stdout
            process.stdout.readline()
        return {target: {state: _timed(each) for state, each in pair.items()} for target, pair in processes.items()}


def _timed(process: subprocess.Popen[str]) -> Any:
    answer, _ = process.communicate("go\n")
    if process.returncode:
        raise RuntimeError(f"the process that makes a first call ended with status {process.returncode}")
    return json.loads(answer)
