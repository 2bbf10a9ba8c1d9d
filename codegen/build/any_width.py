"""What keeps a .cu's pairs on tensor cores in the calls that no workload stands for.

A template's registers cannot follow a width that only the call gives. These kernels hold a fixed one, and mask it.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from codegen.algebra.pairs import widths_of
from codegen.errors import CallError
from codegen.host.call import Call
from codegen.host.workloads import bind_workload, free_sizes
from codegen.ir.dtypes import HALVES, ITEM_SIZES
from codegen.ir.nodes import ONE, Expr, Symbol, Type
from codegen.ir.op import Op
from codegen.ir.spec import Choices, Spec, Workload
from codegen.ir.walk import find, product
from codegen.pipeline import choose_schedule, passes
from codegen.schedule.cluster import Cluster
from codegen.schedule.device import ANY_CARD, DEFAULT_CARD
from codegen.schedule.shaping.passes import fuse
from codegen.schedule.targets import TARGETS
from codegen.schedule.tiling import Schedule
from codegen.schedule.variant import Variant, variant_of, with_any_presence

_WIDTH, _LENGTH = 128, 4096
_CARD = replace(DEFAULT_CARD, shared_bytes=96 * 1024)  # which leaves room for other reads on every card since Ampere


def typical_calls(spec: Spec, choices: Choices, target: str) -> Iterator[Call]:
    """A large call in each 16-bit dtype, if the op's forward chains products.

    Pairs that meet in no second product are stored by the templates, which so have tensor cores too.
    """
    forward = passes(spec.op(choices)).training
    for dtype in HALVES if forward.pairwise else ():
        if call := next(_large_calls(spec, choices, forward, dtype), None):
            variant, schedule, _ = for_any_width(forward, call, target)
            kernels = _on_tensor_cores(forward, variant, schedule, target)
            if any(node.free & set(each.widths) for each in kernels for node in each.totals):
                yield call


def _on_tensor_cores(op: Op, variant: Variant, schedule: Schedule, target: str) -> list[Cluster]:
    clusters = fuse(op, TARGETS[target].restrict(variant), schedule.fusion).clusters
    return [each for each in clusters if each.pairs and each.factors]


def _large_calls(spec: Spec, choices: Choices, forward: Op, dtype: str) -> Iterator[Call]:
    """The legal ones among these: all sizes large, or only those of the pairs, beside an example's other numbers."""
    lengths = find(
        Symbol, *(size for each in forward.definitions if each.name in forward.pairwise for size in each.shape)
    )
    own = {each.name: _LENGTH for each in lengths} | {each.name: _WIDTH for each in find(Symbol, *widths_of(forward))}
    chosen = {each.name: choices[each.name] for each in spec.params if each.name in choices}
    for example in (Workload("", {}), *spec.workloads.values(), *spec.tests.values()):
        sizes = {name: own.get(name, example.sizes.get(name, _LENGTH)) for name in free_sizes(spec, spec.op(choices))}
        with contextlib.suppress(CallError):
            if (
                call := bind_workload(spec, Workload("", sizes, {**example.params, **chosen}, dtype))
            ).choices == choices:
                yield call


def for_any_width(op: Op, call: Call, target: str) -> tuple[Variant, Schedule, list[Expr]]:
    """For a pass: a variant, its schedule, and the guards under which that beats a template.

    Of the call it keeps the dtypes of the floats, and that rows along a width are whole vectors.
    """
    values = call.values(op)
    own, widths = variant_of(op, values), widths_of(op)
    rows = [each for each in op.tensors.values() if each.name in own.dtypes and each.shape and each.shape[-1] in widths]
    strides = [[stride for _, stride in own.parts(op, each)] for each in rows]
    whole = [*(each for each in widths if isinstance(each, Symbol)), *(s for each in strides for s in each[:-1])]
    is_open = [name for name, each in op.tensors.items() if each.type == Type.INT and each.dtype not in ITEM_SIZES]
    variant = replace(
        own,
        dtypes={name: None if name in is_open else dtype for name, dtype in own.dtypes.items()},
        static={},
        strides={each[-1].name: ONE for each in strides},
        multiples=dict.fromkeys(whole, own.lanes),
        aligned=frozenset(each.name for each in rows),
        narrow=True,
        switches={},
    )
    variant = with_any_presence(op, variant)
    schedule = choose_schedule(op, variant, values, target, device=_CARD)
    # No programs share a loop here, so a few queries, as in decoding, would leave the card idle.
    counts = (product(i.extent for i in each.parallel) for each in _on_tensor_cores(op, variant, schedule, target))
    return variant, schedule, [count >= 2 * ANY_CARD.multiprocessors for count in counts]
