"""The host's time for one call of an op so small that the GPU is never the one to wait for."""

import statistics
import time
from collections.abc import Sequence

import torch
import torch.nn.functional as F

import codegen
from codegen.tuner.arrays import relative_error
from codegen.tuner.card import Card, Thunk
from codegen.tuner.contest import tolerance_for

ELEMENTS = 1024
ROUNDS = 15


def measure(card: Card, targets: Sequence[str], calls: int = 200) -> dict[str, float]:
    """Microseconds per call: the median of rounds that the contenders take in turns."""
    x, signs = torch.randn(ELEMENTS, device=card.device), torch.randn(ELEMENTS, device=card.device).sign()

    def ours(target: str) -> Thunk:
        op = codegen.load("soft_margin_loss", target=target, emulate=card.number is None)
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
        **{target: ours(target) for target in targets},
    }
    rounds = [{name: per_call(call) for name, call in contenders.items()} for _ in range(ROUNDS)]
    return {name: statistics.median(each[name] for each in rounds) for name in contenders}
