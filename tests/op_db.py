"""PyTorch's own samples for its operators, converted and held against those operators.

`python tests/op_db.py [PATTERN]` prints each entry that is not right throughout, and the counts.
"""

import collections
import functools
import math
import random
import re
import sys
import warnings
from dataclasses import replace
from typing import NamedTuple
from unittest import mock

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

import codegen
from codegen.convert.comparing import differences
from codegen.convert.tracing import Example, tensors_in
from codegen.host.workloads import bind_workload

SAMPLES = 6  # for each entry
MOST_ELEMENTS = 20_000
# Their values are whatever the memory held.
UNDEFINED = re.compile(r"(new_)?empty")
# Inputs would no longer be sorted, or a window could hold only padding, whose position is undefined.
UNRESIZABLE = ("bucketize", "searchsorted", "max_pool2d_with_indices_backward")


class Outcome(NamedTuple):
    status: str  # "agrees", "refused" or "differs"
    detail: str = ""


@functools.cache
def entries():
    """Those that take float32 on the CPU, by name."""
    # The import would otherwise forbid later tests to set PyTorch's flags.
    with warnings.catch_warnings(action="ignore"), mock.patch.object(torch.backends, "disable_global_flags"):
        from torch.testing._internal.common_methods_invocations import op_db
    usable = (each for each in op_db if each.supports_dtype(torch.float32, "cpu") and not UNDEFINED.match(each.name))
    return {each.full_name: each for each in usable}


def example_of(entry, sample):
    """The sample's tensors are the inputs, and its other arguments stay as they are."""
    leaves, structure = tree_flatten(((sample.input, *sample.args), sample.kwargs))

    def function(*x):
        given = iter(x)
        args, kwargs = tree_unflatten([next(given) if torch.is_tensor(each) else each for each in leaves], structure)
        return entry.op(*args, **kwargs)

    return Example(function, [each for each in leaves if torch.is_tensor(each)], {})


def examples(entry, count=SAMPLES, dtype=torch.float32):
    """A seeded choice among the samples whose tensors have elements."""
    torch.manual_seed(0)
    every = [example_of(entry, sample) for sample in entry.sample_inputs("cpu", dtype)]
    usable = [each for each in every if all(0 < x.numel() <= MOST_ELEMENTS for x in each.arguments)]
    return random.Random(entry.full_name).sample(usable, min(count, len(usable)))


def resized(op, example, seed):
    """The example with other sizes, its elements repeated to fill them, if the spec and PyTorch both take those."""
    choose, workload = random.Random(seed).choice, op.spec.workloads["example"]
    sizes = {name: choose([1, size - 1, size + 1, 2 * size]) or 1 for name, size in workload.sizes.items()}
    try:
        views = bind_workload(op.spec, replace(workload, sizes=sizes)).inputs.values()
    except codegen.CallError:
        return None
    shapes = [view.shape for view in views]
    if not all(0 < math.prod(shape) <= MOST_ELEMENTS for shape in shapes):
        return None
    pairs = zip(example.arguments, shapes, strict=True)
    other = replace(example, arguments=[x.take(torch.arange(math.prod(s)) % x.numel()).view(s) for x, s in pairs])
    try:
        results = tensors_in(example.function(*(x.clone() for x in other.arguments)))
    except (RuntimeError, IndexError, ValueError, AssertionError):
        return None
    return other if all(y.isfinite().all() for _, y in results) else None  # such as the variance of one element


def outcome(example, resizes=0, **options):
    """`options` are for `codegen.loads`."""
    try:
        text = codegen.from_torch(example.function, *example.arguments)
    except codegen.SpecError as error:
        return Outcome("refused", error.message)
    op = codegen.loads(text, **options)
    for each in filter(None, [example, *(resized(op, example, seed) for seed in range(resizes))]):
        if lines := differences(op, each):
            return Outcome("differs", "\n".join([*lines, str([list(x.shape) for x in each.arguments]), text]))
    return Outcome("agrees")


def outcomes(name, count=SAMPLES, dtype=torch.float32):
    return [outcome(example, 0 if name in UNRESIZABLE else 2) for example in examples(entries()[name], count, dtype)]


def main(pattern=""):
    counts = collections.Counter()
    for name in filter(re.compile(pattern).search, entries()):
        found = outcomes(name)
        counts[kind := " and ".join(sorted({each.status for each in found})) or "no samples"] += 1
        for detail in sorted({each.detail for each in found} - {""}):
            print(f"{name} ({kind}): {detail}", flush=True)
    print(dict(counts))


if __name__ == "__main__":
    main(*sys.argv[1:])
