"""The derived backward as it is printed, pasted into its spec, means what it did before it was printed."""

import itertools
import re
import textwrap

import pytest
from running import spec_at
from spec_files import ALL_SPECS, make_op

from codegen.autodiff.adjoint import derived_formula
from codegen.checker.cases import made_up_cases
from codegen.checker.gradients import written_against_derived
from codegen.checker.inputs import draw_inputs
from codegen.frontend import read_spec

BACKWARD = re.compile(r"(?m)^backward:.*\n(?: .*\n|\n)*")


@pytest.mark.parametrize("path", [p for p in ALL_SPECS if BACKWARD.search(p.read_text())], ids=lambda path: path.stem)
def test_a_pasted_backward_gives_the_same_gradients(path, tmp_path):
    spec, pasted = spec_at(path), "backward: |\n"
    switches = {param.name: spec.choices[param.name] for param in spec.params if param.name in spec.choices}
    for options in itertools.product(*switches.values()):
        choices = dict(zip(switches, options, strict=True))
        condition = " and ".join(f"{name} == {value!r}" for name, value in choices.items()) or "True"
        pasted += f"  if {condition}:\n" + textwrap.indent(derived_formula(spec.op(choices)), "    ") + "\n"
    (tmp_path / path.name).write_text(BACKWARD.sub(lambda _: pasted, path.read_text()))
    written = read_spec(tmp_path / path.name)
    cases = [case for case in made_up_cases(spec, shrink=16)[0] if "gradient" in case.checks]
    assert cases
    for case in cases:
        call = case.bind(written)
        assert call.op.written_backward or not call.op.differentiable
        found = written_against_derived(call, draw_inputs(call))
        assert found.status == "passed", f"{found.detail}\n{case}"


def test_an_extent_is_stated_where_the_reads_would_give_another(tmp_path):
    forward, keys = (
        "t[i: N - 1] = tanh(x[i + 1])\ny[i] = t[i] * x[i]",
        {"outputs": "y: float[N - 1]", "backward": "[x]"},
    )
    assert "d_t[i: N - 1] = " in derived_formula(make_op(tmp_path, forward, **keys))
