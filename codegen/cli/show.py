"""`codegen show`."""

import itertools
import textwrap

import click

from codegen.autodiff.adjoint import derived_formula
from codegen.cli.build import card_option, cliffs, pick_card, source_files
from codegen.cli.reporting import finish, json_option
from codegen.cli.selecting import Selection, takes_specs
from codegen.errors import CallError
from codegen.host.call import choices_of
from codegen.host.workloads import bind_workload
from codegen.ir.op import Op
from codegen.ir.spec import Spec, Workload
from codegen.pipeline import BACKENDS, choose_schedule, passes
from codegen.runtime.passes import pass_of
from codegen.schedule.search.explain import explain
from codegen.schedule.search.tuned import problem_of, read_tuned
from codegen.schedule.targets import TARGETS
from codegen.schedule.variant import general_variant


@click.command()
@takes_specs
@click.option("--stage", type=click.Choice(["backward", "kernels", *BACKENDS]), default="kernels", show_default=True)
@click.option("--target", type=click.Choice(list(BACKENDS)), default="triton", help="Whose tiles `kernels` shows.")
@card_option
@json_option
def show(specs: list[Spec], selection: Selection, stage: str, target: str, card: str | None, as_json: bool) -> None:
    card, texts = pick_card(specs, card), {}
    for spec in specs:
        if stage in BACKENDS:
            files = source_files(spec, selection, [stage], card)
            shown = {name: text for name, text in files.items() if not name.endswith((".h", ".json"))}
            texts[spec.name] = "\n".join(f"// {name}\n" * (len(shown) > 1) + text for name, text in shown.items())
        elif stage == "backward":
            texts[spec.name] = _backward(spec, selection, strict=len(specs) == 1)
        else:
            texts[spec.name] = _kernels(spec, next(iter(selection.workloads(spec)), None), target, card)
    parts = [f"# {name}\n{text}" if len(specs) > 1 else text for name, text in texts.items()]
    finish(as_json, {"stage": stage, "text": texts}, "\n\n".join(part.rstrip("\n") for part in parts))


def _backward(spec: Spec, selection: Selection, strict: bool) -> str:
    """The derived backward as YAML, with a branch for each combination of choices unless the selection picks one."""
    switches = {param.name: spec.choices[param.name] for param in spec.params if param.name in spec.choices}
    combinations = [dict(zip(switches, each, strict=True)) for each in itertools.product(*switches.values())]
    if not spec.differentiable:
        combinations = []
    elif selection.names or selection.settings:
        combinations = [choices_of(spec, selection.workloads(spec, complete=False)[0].params, {})]
    combinations = [choices for choices in combinations if spec.op(choices).differentiable]
    if not combinations:
        if not strict:
            return "# no gradients"
        if spec.differentiable:
            raise CallError(f"{spec.name} has no gradients with these choices")
        raise CallError(f"{spec.name} has no gradients; list the inputs that need one under `backward`")
    formulas = [derived_formula(spec.op(choices)).rstrip() for choices in combinations]
    if len(set(formulas)) == 1:
        return "backward: |\n" + textwrap.indent(formulas[0], "  ")
    lines = ["backward: |"]
    for at, (choices, formula) in enumerate(zip(combinations, formulas, strict=True)):
        condition = " and ".join(f"{name} == {value!r}" for name, value in choices.items())
        lines += [f"  {'elif' if at else 'if'} {condition}:", textwrap.indent(formula, "    ")]
    return "\n".join(lines)


def _kernels(spec: Spec, workload: Workload | None, target: str, card: str | None) -> str:
    call, tuned = bind_workload(spec, workload) if workload else None, read_tuned(spec)
    restrict = TARGETS[target].restrict

    def text(stage: str, op: Op) -> str:
        if call is None:
            variant, blocks = general_variant(op), spec.blocks.get(stage.replace("training", "forward"), {})
            return explain(op, restrict(variant), choose_schedule(op, variant, None, target, blocks))
        one = pass_of(call, stage)
        problem = problem_of(spec, call.choices, op, one.values)
        known = tuned.schedule(problem, target, card or next(iter(tuned.cards), None))
        return explain(op, restrict(one.variant), one.schedule(target, known), one.values)

    ops = passes(call.op if call else spec.op({}))
    stages = [("forward", "training", ops.training), ("backward", "backward", ops.backward)]
    sizes = f"the workload {workload.name}" if workload else "any sizes"
    texts = [f"{title}, for {sizes}:\n{text(stage, op).rstrip()}" for title, stage, op in stages if op]
    return "\n\n".join([*texts, *(cliffs(spec, workload, target) if workload else [])])
