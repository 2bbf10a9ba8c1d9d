"""Holds a user's own function against the spec."""

import functools
import importlib.util
import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from codegen.checker.expected import Expected, Verdict, combine
from codegen.checker.inputs import round_to
from codegen.checker.memory import to_numpy
from codegen.checker.routes import autograd
from codegen.checker.trial import Trial
from codegen.errors import CallError
from codegen.host.call import Call, default_of
from codegen.ir.dtypes import ALL_FLOATS
from codegen.reference import MARGIN

# Another formula for the same function rounds in other places, so it gets this share of a typical element on top.
LENIENCE = {"float32": 2.0**-13, "float64": 2.0**-20, "float16": 2.0**-7, "bfloat16": 2.0**-4}
LENIENCE |= {"float8_e4m3fn": 2.0**-4, "float8_e5m2": 2.0**-4}


@functools.cache
def load_function(reference: str, option: str = "--against") -> Callable[..., Any]:
    """From `FILE.py:FUNCTION`. The file runs as a module, and may import its neighbours."""
    file, _, name = reference.rpartition(":")
    found = importlib.util.spec_from_file_location(f"against_{Path(file).stem}", file) if file and name else None
    if found is None or found.loader is None:
        raise CallError(f"{option} takes FILE.py:FUNCTION, not {reference}")
    module = sys.modules[found.name] = importlib.util.module_from_spec(found)
    sys.path.append(str(Path(file).resolve().parent))
    try:
        found.loader.exec_module(module)
    except Exception as error:
        raise CallError(f"cannot run {file}: {type(error).__name__}: {error}") from error
    function: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(function):
        raise CallError(f"{file} has no function named {name}")
    return function


def params_for(function: Callable[..., Any], call: Call) -> tuple[dict[str, Any], list[str]]:
    """The call's params that the function takes, and those that it lacks although they are not at their defaults."""
    try:
        accepted = dict(inspect.signature(function).parameters)
    except ValueError:  # a built-in function has no signature, and gets no params
        accepted = {}
    takes_any = any(each.kind == each.VAR_KEYWORD for each in accepted.values())
    params = {name: value for name, value in call.params.items() if takes_any or name in accepted}
    usual = {p.name: call.params[p.default_from] if p.default_from else default_of(p) for p in call.spec.params}
    return params, [
        name for name in usual if name not in params and np.any(np.asarray(call.params[name]) != usual[name])
    ]


def _takes_tensors(reference: str) -> bool:
    module = sys.modules[f"against_{Path(reference.rpartition(':')[0]).stem}"]
    origins = (
        each.__name__ if inspect.ismodule(each) else getattr(each, "__module__", "") for each in vars(module).values()
    )
    return any(str(origin).startswith("torch") for origin in origins)


def _lenient(expected: Expected) -> Expected:
    values = dict(expected.values)
    for name, each in values.items():
        if (dtype := expected.views[name].dtype) in ALL_FLOATS:
            size = np.nan_to_num(np.abs(each.value), posinf=0)
            extra = LENIENCE[dtype] / MARGIN * (size + size.sum() / max(size.size, 1))
            values[name] = each._replace(error=each.error + extra)
    return replace(expected, values=values)


def _judge(expected: Expected, results: Mapping[str, Any]) -> Verdict:
    arrays = {name: round_to(to_numpy(each), expected.views[name].dtype) for name, each in results.items()}
    return _lenient(expected).compare(arrays)


def check_function(reference: str, trial: Trial, device: int | None) -> Verdict:
    """If its file imports PyTorch it gets tensors, and its gradients are checked too. Else it gets NumPy arrays."""
    function, call, arrays, expected = load_function(reference), trial.call, trial.arrays, trial.expected
    params, missing = params_for(function, call)
    if missing:
        return Verdict("skipped", f"{reference} takes no {missing[0]}")
    gradients = expected["backward"].views if "backward" in expected else {}
    if _takes_tensors(reference):
        import torch

        torch.backends.cudnn.allow_tf32 = False
        given = {name: each.tensor() for name, each in trial.place(call.inputs, device).items()}
        given = {name: tensor.requires_grad_(f"d_{name}" in gradients) for name, tensor in given.items()}
    else:
        given = {name: arrays[name].copy() for name in call.inputs}
    try:
        returned = function(*(given.get(tensor.name) for tensor in call.op.inputs), **params)
    except Exception as error:
        return Verdict("failed", f"{reference} raised {type(error).__name__}: {error}")
    if returned is None and call.op.inplace:
        returned = [given[call.op.inplace[name]] for name in call.outputs if name in call.op.inplace]
    results = list(returned) if isinstance(returned, tuple | list) else [returned]
    if len(results) != len(call.outputs) or any(each is None for each in results):
        return Verdict("failed", f"{reference} must return {', '.join(call.outputs)}")
    outputs = dict(zip(call.outputs, results, strict=True))
    forward = _judge(expected["forward"], outputs)
    if forward.status == "failed" or not any(getattr(each, "requires_grad", False) for each in results):
        return forward
    upstream = {name: each.tensor() for name, each in trial.place(trial.upstream, device).items()}
    return combine([forward, _judge(expected["backward"], autograd(outputs, given, upstream))])
