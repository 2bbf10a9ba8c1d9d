"""Shrinks a workload until the NumPy reference takes a fraction of a second for it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from codegen.checker.sizes import work
from codegen.errors import CallError
from codegen.host.call import Call
from codegen.ir.spec import Workload
from codegen.schedule.variant import Variant, variant_of
from codegen.tuner.jobs import Job

MOST_POINTS = 300_000  # of the formula's index space, as `work` counts them
VECTOR = 8  # elements; a size keeps its remainder by this, and with it the width of its loads


def shrink(job: Job, blocks: Mapping[str, int]) -> Job:
    """The job with smaller sizes. `blocks` gives the largest block along each size, by the size's name.

    Sizes with the most tiles shrink first, so that every loop keeps several iterations. Steps that keep the variant
    come before all others: then the small case runs the very kernels that were timed.
    """
    while (points := _points(job.call)) > MOST_POINTS:
        steps = sorted(_steps(job.workload), key=lambda step: -step[1] / blocks.get(step[0], 1))
        candidates = [replace(job, workload=workload) for _, _, workload in steps]
        smaller = [each for each in candidates if _is_below(each, points)]
        if not smaller:
            break
        # Steps that shrink too far go last. That happens where the work grows with the square of a size.
        smaller.sort(key=lambda each: _points(each.call) <= MOST_POINTS // 4)
        variant = _variant(job.call)
        job = next((each for each in smaller if _variant(each.call) == variant), smaller[0])
    return job


def _steps(workload: Workload) -> Iterator[tuple[str, int, Workload]]:
    """For each size and integer param: its name, its value, and the workload in which it alone is smaller."""
    for name, size in workload.sizes.items():
        for at, part in enumerate(size if isinstance(size, tuple) else [size]):
            less = (*size[:at], _less(part), *size[at + 1 :]) if isinstance(size, tuple) else _less(part)
            yield name, part, replace(workload, sizes={**workload.sizes, name: less})
    for name, value in workload.params.items():
        if type(value) is int:
            yield name, value, replace(workload, params={**workload.params, name: _less(value)})


def _less(size: int) -> int:
    """About a third, with the same remainder by `VECTOR`. A small size is about halved."""
    return size // (3 * VECTOR) * VECTOR + size % VECTOR if size >= 3 * VECTOR else min(size, size // 2 + 1)


def _is_below(job: Job, points: int) -> bool:
    try:
        return _points(job.call) < points
    except CallError:
        return False


def _variant(call: Call) -> Variant:
    return variant_of(call.op, call.values(call.op))


def _points(call: Call) -> int:
    return work(call.op, call.symbols)
