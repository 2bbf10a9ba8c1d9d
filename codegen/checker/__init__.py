"""`codegen test`: runs a spec's kernels on made-up cases and holds them against the reference."""

from codegen.checker.against import load_function, params_for
from codegen.checker.engine import check
from codegen.checker.expected import Expected, Verdict, expect
from codegen.checker.inputs import draw_inputs
from codegen.checker.memory import to_numpy
from codegen.checker.report import Options, Report, Result

__all__ = [
    "Expected",
    "Options",
    "Report",
    "Result",
    "Verdict",
    "check",
    "draw_inputs",
    "expect",
    "load_function",
    "params_for",
    "to_numpy",
]
