"""Writing small specs in tests, and running their ops on the reference."""

import textwrap
from pathlib import Path

import numpy as np

from codegen.errors import CallError
from codegen.frontend import read_spec
from codegen.ir.evaluate import evaluate
from codegen.ir.op import Size
from codegen.reference import run_op

ROOT = Path(__file__).parents[1]
ALL_SPECS = sorted([*ROOT.glob("specs/*.yaml"), *ROOT.glob("tests/specs/*.yaml")])


def spec_text(forward="y[i] = x[i]", inputs="x: float[N]", outputs="y: float[N]", **keys):
    """Semicolons part the lines of each key. The formula starts on line 2."""
    lines = ["forward: |", textwrap.indent(textwrap.dedent(forward).strip("\n"), "  ")]
    for key, value in {"inputs": inputs, "outputs": outputs, **keys}.items():
        lines += [f"{key}:", textwrap.indent(value.replace("; ", "\n"), "  ")]
    return "\n".join(lines) + "\n"


def write_spec(folder, *args, name="op", **keys):
    path = folder / f"{name}.yaml"
    path.write_text(spec_text(*args, **keys), encoding="utf-8")
    return path


def make_op(folder, *args, choices=None, **keys):
    return read_spec(write_spec(folder, *args, **keys)).op(choices or {})


def run(op, **given):
    """The outputs as lists. `given` holds the inputs, all their sizes and the params."""
    arrays = {tensor.name: np.asarray(given[tensor.name]) for tensor in op.inputs if tensor.name in given}
    values = {name: value for name, value in given.items() if name not in arrays}
    for check in op.checks:
        if isinstance(check, Size):
            values[check.symbol.name] = evaluate(check.value, values)
        elif not evaluate(check.condition, values):
            raise CallError(check.message)
    return {name: array.tolist() for name, array in run_op(op, arrays, values).items()}
