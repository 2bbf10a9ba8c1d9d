"""A tuned file's entries, as the table of a generated file that chooses its tiles at the call."""

from collections.abc import Iterator

from codegen.errors import CallError
from codegen.host.call import Call, default_of
from codegen.host.repeats import spared_gradients
from codegen.host.workloads import bind_workload, free_sizes
from codegen.ir import facts
from codegen.ir.nodes import Symbol, size_symbol
from codegen.ir.op import Op
from codegen.ir.spec import Choices, Setting, Spec, Workload
from codegen.schedule.search.tuned import Entry, Tuned, TunedRow, problem_of
from codegen.schedule.variant import static_names

_LEAST_GAIN = 1.03  # the least speed-up over the default tiles for which an entry gets a row


def tuned_rows(spec: Spec, choices: Choices, op: Op, tuned: Tuned, target: str) -> list[TunedRow]:
    """`op` is one of the passes of `spec.op(choices)`. An entry for strides that are no named layout's is left out."""
    forward, rows = spec.op(choices), []
    floats = [tensor.name for tensor in forward.inputs if tensor.dtype == "float" and tensor.default is None]
    exact = [name for name in static_names(op) if name in op.static - op.structural]
    for entry in tuned.entries:
        if entry.target != target or entry.default_microseconds < _LEAST_GAIN * entry.microseconds:
            continue
        for layout, call in _calls_like(spec, choices, entry):
            values = call.values(op, call.views(op, absent=spared_gradients(spec)))
            if problem_of(spec, choices, op, values).variant == entry.problem.variant:
                known = [(facts.item_size(name), 2 if ":half" in entry.problem.variant else 4) for name in floats[:1]]
                known += [(Symbol(name), values[name]) for name in exact]
                sizes = [(size_symbol(name), values[name]) for name in free_sizes(spec, forward) if name not in exact]
                rows.append(TunedRow(entry.card, layout, tuple(known), tuple(sizes), entry.schedule))
                break
    return rows


def _calls_like(spec: Spec, choices: Choices, entry: Entry) -> Iterator[tuple[str, Call]]:
    """For each layout, its name and a dense call with the entry's sizes and static values."""
    op = spec.op(choices)
    words = (word.partition("=") for word in entry.problem.variant.split())
    numbers = {name: int(value) for name, _, value in words if value.lstrip("-").isdigit()}
    numbers |= {name.removesuffix(".size[0]"): size for name, size in entry.problem.sizes}
    params: dict[str, Setting] = {}
    for param in spec.params:
        items = [numbers.get(f"{param.name}[{at}]") for at in range(param.length or 0)]
        listed = tuple(item for item in items if item is not None) if items and None not in items else None
        needed = 1 if default_of(param) is None and not param.default_from else None
        value = choices.get(param.name, listed or numbers.get(param.name, needed))
        if value is not None:
            params[param.name] = value
    sizes = {name: numbers[name] for name in free_sizes(spec, op) if name in numbers}
    dtype = "bfloat16" if ":half" in entry.problem.variant else "float32"
    for layout in ("", *op.layouts):
        try:
            yield layout, bind_workload(spec, Workload("tuned", sizes, params, dtype, layout or None))
        except CallError:
            continue  # the entry is of another choice, which has other sizes
