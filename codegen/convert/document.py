"""A draft as YAML. It holds only identifiers and numbers, so nothing needs quotes."""

import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import sympy
import torch

from codegen.convert.draft import FLOATS, Draft
from codegen.convert.integers import Known
from codegen.convert.naming import names_of
from codegen.convert.printing import Printer
from codegen.convert.terms import Definition


def document(draft: Draft, fixed: Sequence[str]) -> str:
    """The text of the spec. It requires the `fixed` params to keep their values."""
    names, params, known = names_of(draft), draft.example.params, draft.trace.symbols.known
    derived = [key for key in names if isinstance(key, sympy.Expr) and not isinstance(key, Known)]
    # A float dtype goes by an input that has it, so that the spec serves other dtypes too.
    dtypes = {x.dtype: f"dtype({names[each]})" for each, x in reversed(draft.inputs.items()) if x.dtype in FLOATS}
    show = Printer(names | dtypes)
    plain = Printer({key: names[key] for key in names if key not in derived})  # it spells the derived sizes out

    def declared(tensor: Definition, dtype: str, show: Printer) -> str:
        return f"{names[tensor]}: {dtype}[{', '.join(show(index.extent) for index in tensor.indices)}]"

    def output_type(output: Definition, dtype: torch.dtype) -> str:
        if output in draft.inplace:
            return f"dtype({names[draft.inplace[output]]})"
        return {**dtypes, draft.dtype: "float", torch.int64: "int"}.get(dtype, _name_of(dtype))

    def listed(keys: Iterable[Any]) -> str:
        lines = textwrap.wrap(", ".join(names[key] for key in keys), 106, break_long_words=False)
        return "[" + "\n  ".join(lines) + "]" if lines else ""

    conditions = [plain(condition) for condition in draft.trace.symbols.conditions()]
    conditions += [f"{names[known(name)]} == {params[name]}" for name in fixed]
    formula = "\n".join(show.statement(each, each in draft.outputs) for each in draft.statements)
    layout = ", ".join(f"{names[each]}: [0, 2, 3, 1]" for each in draft.channels_last())
    sizes = [key for key in names if isinstance(key, Known) and key.is_integer]
    static = draft.static()
    workload = [f"{names[size]}: {size.example}" for size in sizes]
    workload.append(f"dtype: {_name_of(draft.dtype)}")
    if layout:
        workload.append("layout: channels_last")
    keys: dict[str, str | list[str]] = {
        "inputs": [declared(each, _input_type(tensor.dtype), plain) for each, tensor in draft.inputs.items()],
        "params": [f"{names[known(name)]}: float = {value}" for name, value in params.items()],
        "require": [f"- {condition}" for condition in dict.fromkeys(conditions)],
        "sizes": [f"{names[size]}: {plain(size)}" for size in derived],
        "static": listed(size for size in sizes if size in static),
        "outputs": [declared(each, output_type(each, dtype), show) for each, dtype in draft.outputs.items()],
        "inplace": [f"{names[output]}: {names[source]}" for output, source in draft.inplace.items()],
        "forward": "|\n" + textwrap.indent(formula, "  "),
        "backward": listed(draft.differentiable()),
        "frozen": listed(draft.frozen()),
        "layouts": [f"channels_last: {{{layout}}}"] if layout else [],
        "workloads": [f"example: {{{', '.join(workload)}}}"],
    }
    return "".join(
        f"{key}: {value}\n" if isinstance(value, str) else "\n  ".join([f"{key}:", *value]) + "\n"
        for key, value in keys.items()
        if value
    )


def _name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _input_type(dtype: torch.dtype) -> str:
    return "float" if dtype in FLOATS else "int" if dtype in (torch.int32, torch.int64) else _name_of(dtype)
