"""A local search over one pass's tilings, a kernel at a time."""

import math
import random
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from codegen.schedule.tiling import Schedule

NOISE = 0.01  # a smaller gain is no reason to move
PLATEAU = 0.04  # a schedule this little slower than the best may still have a faster neighbour
BATCH = 8  # neighbours that are compiled and timed together
LEAST_SHARE = 0.03  # each kernel counts for at least this much of a pass's time, as does one that a step adds


@dataclass(frozen=True)
class Resources:
    """What one compiled kernel takes of the card."""

    kernel: str
    programs: int
    threads: int
    registers: int
    spilled_bytes: int
    shared_bytes: int


@dataclass(frozen=True)
class Trial:
    schedule: Schedule
    status: str  # ok, pruned, wrong, failed, crashed or hung
    microseconds: float = math.inf  # finite only if ok
    kernels: tuple[Resources, ...] = ()
    detail: str = ""


class Space(Protocol):
    def neighbours(self, schedule: Schedule, kernel: str) -> list[Schedule]: ...

    def run(self, schedules: Sequence[Schedule], deadline: float) -> list[Trial]:
        """Compiles and times the schedules. Those that the deadline cut off get no trial."""
        ...


def search(
    space: Space, first: Sequence[Trial], shares: Mapping[str, float], deadline: float
) -> tuple[list[Trial], bool]:
    """All trials, the fastest first, and whether the search came to its end before the deadline.

    It starts from the fastest of `first`. A pass's time is the sum of its kernels' times, so each kernel is improved on
    its own, the slowest first, and gets search time in proportion to its entry in `shares`. Kernels that ran out of
    time, or that a step has added, get a second turn.
    """
    seen = {trial.schedule: trial for trial in first}
    best = min(first, key=_time)
    finished: set[str] = set()
    for _ in range(2):
        weights = {
            name: max(shares.get(name, 0), LEAST_SHARE) for name, _ in best.schedule.tilings if name not in finished
        }
        for kernel in sorted(weights, key=lambda name: -weights[name]):
            now, share = time.monotonic(), weights[kernel] / sum(weights.values())
            del weights[kernel]
            best, ended = _climb(space, kernel, best, seen, now + (deadline - now) * share)
            if ended:
                finished.add(kernel)
    return sorted(seen.values(), key=_time), finished >= dict(best.schedule.tilings).keys()


def _climb(space: Space, kernel: str, best: Trial, seen: dict[Schedule, Trial], deadline: float) -> tuple[Trial, bool]:
    """Hill climbing on one kernel's tiling. Gives the best trial, and whether it ended before the deadline.

    It moves as soon as a batch of neighbours holds a gain. At a local optimum, it makes one detour: it also tries the
    neighbours of the runner-up, if that is within `PLATEAU`.
    """
    centre, detoured = best, False
    around: list[Trial] = []
    while time.monotonic() < deadline:
        near = space.neighbours(centre.schedule, kernel)
        # Shuffled, so that a short search tries every kind of step; seeded, so that a resumed one retraces its path.
        untried = [each for each in random.Random(0).sample(near, len(near)) if each not in seen]
        if untried:
            trials = space.run(untried[:BATCH], deadline)
            seen.update({trial.schedule: trial for trial in trials})
            around += trials
            leader = min([best, *trials], key=_time)
            if leader.microseconds < best.microseconds * (1 - NOISE):
                best, centre, detoured, around = leader, leader, False, []
            continue
        centre = min(around, key=_time, default=best)
        if detoured or centre is best or centre.microseconds > best.microseconds * (1 + PLATEAU):
            return best, True
        detoured = True
    return best, False


def _time(trial: Trial) -> float:
    return trial.microseconds
