"""Holds the NumPy target to the results that the kernels are held to."""

from codegen.checker.expected import Verdict, combine
from codegen.checker.trial import Trial
from codegen.runtime.function import load


def run_numpy(trial: Trial) -> Verdict:
    call, function = trial.call, load(trial.call.spec, "numpy", tuned=False)
    memory = trial.place({**call.inputs, **trial.upstream}, None)
    given = {name: each.read() for name, each in memory.items()}
    verdicts = []
    if "backward" in trial.expected:  # first, since the forward may overwrite an input
        wanted = [name.removeprefix("d_") for name in trial.expected["backward"].views]
        gradients = function.backward(wrt=wanted, **given, **call.params)
        verdicts.append(trial.judge("backward", memory, {f"d_{name}": each for name, each in gradients.items()}))
    returned = function(**{name: given[name] for name in call.inputs}, **call.params)
    outputs = dict(zip(call.outputs, returned if len(call.outputs) > 1 else [returned], strict=True))
    return combine([trial.judge("forward", memory, outputs), *verdicts])
