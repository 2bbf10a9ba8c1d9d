"""A call of a spec, bound on metadata alone: its op, its sizes, its results and the values that each pass sees."""

import difflib
import functools
import inspect
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from codegen.errors import CallError
from codegen.host.declarations import declare, signature_of, symbol_values
from codegen.host.params import bool_param, choice_param, float_param, int_param, ints_param
from codegen.host.python import host_value
from codegen.host.signature import FAMILIES, Binding
from codegen.host.views import View, axis_order, dense_strides
from codegen.ir import facts
from codegen.ir.dtypes import DTYPES, type_of
from codegen.ir.op import Op, Tensor
from codegen.ir.spec import Choices, Param, Setting, Spec


@dataclass(frozen=True, eq=False)
class Call:
    spec: Spec
    choices: Choices
    op: Op  # as the frontend gives it; `pipeline.passes(op)` are the three that run
    params: Mapping[str, Setting]  # all of them, with the defaults filled in
    binding: Binding

    @property
    def inputs(self) -> Mapping[str, View]:
        """Those that were passed."""
        return self.binding.inputs

    @property
    def outputs(self) -> Mapping[str, View]:
        return self.binding.outputs

    @functools.cached_property
    def symbols(self) -> dict[str, Any]:
        """Sizes, numeric params and the dtypes of casts, by symbol name. A group's size is its product."""
        values = symbol_values(self.binding.sizes)
        for code in self.op.dtype_codes:
            values[code.name] = DTYPES.index(self.binding.dtype_of(f"dtype({facts.tensor_of_code(code)})"))
        return values

    def views(self, op: Op, given: Mapping[str, View] | None = None, absent: Collection[str] = ()) -> dict[str, View]:
        """The tensors that are present in one of the passes.

        What is neither an input of the call nor `given` is laid out as a new allocation would be, and an upstream
        gradient like its output. `absent` names upstream gradients that are missing, and gradients that are not wanted.
        """
        known = {**self.inputs, **self.outputs, **(given or {})}
        left_out = {*absent, *(tensor.name for tensor in self.op.inputs if tensor.name not in self.inputs)}
        present = [t for t in op.tensors.values() if t.name not in left_out and t.like not in left_out]
        return {tensor.name: known.get(tensor.name) or self._new_view(tensor) for tensor in present}

    def _new_view(self, tensor: Tensor) -> View:
        """An upstream gradient, a saved value or an input's gradient, as it would be allocated."""
        name = tensor.name.removeprefix("d_")
        if not tensor.saved and not tensor.like and name in self.outputs:
            output = self.outputs[name]._replace(address=0)
            dense = dense_strides(output.shape, axis_order(output.shape, output.strides))
            return output._replace(strides=dense) if name in self.op.inplace else output
        declared = declare(self.op, tensor)
        for axis, extent in zip(declared.axes, tensor.shape, strict=True):
            self.binding.sizes.setdefault(axis, host_value(extent, self.symbols))
        return self.binding.result(declared)

    def values(self, op: Op, views: Mapping[str, View] | None = None) -> dict[str, Any]:
        """What `variant_of`, `choose_schedule` and a plan read of one of the passes. `views` is as `views` gives it."""
        views = self.views(op) if views is None else views
        return {**self.symbols, **self.binding.facts([declare(self.op, each) for each in op.tensors.values()], views)}


def bind(spec: Spec, inputs: Mapping[str, View], params: Mapping[str, object] | None = None) -> Call:
    """Checks a call. An optional input that is left out is not in `inputs`. Raises CallError."""
    return bind_settled(spec, inputs, settle(spec, params or {}))


def bind_settled(spec: Spec, inputs: Mapping[str, View], settings: Mapping[str, Setting]) -> Call:
    """As `bind`, with the params as `settle` gives them."""
    choices = choices_of(spec, settings, {name: view.dtype for name, view in inputs.items()})
    op = spec.op(choices)
    check_names(spec, "input", inputs, [tensor.name for tensor in op.inputs])
    return Call(spec, choices, op, settings, Binding(signature_of(op), inputs, settings))


def settle(spec: Spec, given: Mapping[str, object], on_device: Collection[str] = ()) -> dict[str, Setting]:
    """Every param, checked, in the spec's order. One that is left out, or None, takes its default.

    Those in `on_device` stay tensors, if they are.
    """
    names = [param.name for param in spec.params]
    for name in given:
        if name not in names and any(tensor.name == name for tensor in spec.op({}).inputs):
            raise CallError(f"the input {name} was given twice, by position and by name")
    check_names(spec, "param", given, names)
    settings: dict[str, Setting] = {}
    for param in spec.params:
        value = given.get(param.name)
        if value is None:
            value = settings[param.default_from] if param.default_from else default_of(param)
        if value is None:
            raise CallError(f"the param {param.name} is missing")
        settings[param.name] = _checked(param, value, param.name in on_device)
    return settings


def default_of(param: Param) -> Setting | None:
    return param.options[0] if param.default is None and param.kind == "choice" else param.default


def _checked(param: Param, value: object, on_device: bool) -> Setting:
    if param.kind == "choice":
        return choice_param(param.name, value, param.options)
    if param.length is not None:
        return ints_param(param.name, value, param.length)
    if param.kind == "int":
        return int_param(param.name, value)
    return float_param(param.name, value, on_device) if param.kind == "float" else bool_param(param.name, value)


def choices_of(spec: Spec, settings: Mapping[str, Setting], dtypes: Mapping[str, str]) -> dict[str, str | bool]:
    """The choices that these params and inputs' dtypes make. One that they leave open takes its default."""
    choices: dict[str, str | bool] = {}
    for name, options in spec.choices.items():
        if isinstance(setting := settings.get(name), str | bool):
            choices[name] = setting
        else:
            choices[name] = type_of(dtypes[name]).name.lower() if dtypes.get(name) in FAMILIES["any"] else options[0]
    return choices


def check_names(spec: Spec, what: str, given: Collection[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(name, list(known), n=1)
            hint = f"did you mean {close[0]}?" if close else f"it has {', '.join(known) or 'none'}"
            raise CallError(f"{spec.name} has no {what} named {name}; {hint}")


def python_signature(spec: Spec) -> inspect.Signature:
    """An optional input that comes before a required one can only be left out by passing None."""
    inputs, empty = spec.op({}).inputs, inspect.Parameter.empty
    found = []
    for at, tensor in enumerate(inputs):
        default = None if all(later.default is not None for later in inputs[at:]) else empty
        found.append(inspect.Parameter(tensor.name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default))
    for param in spec.params:
        setting = default_of(param) if default_of(param) is not None or param.default_from else empty
        found.append(inspect.Parameter(param.name, inspect.Parameter.KEYWORD_ONLY, default=setting))
    return inspect.Signature(found)
