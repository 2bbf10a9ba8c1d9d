"""How rules are listed and found.

A rule takes the shape and dtype of the result, or a list of them, and then the operator's arguments under the names in
its schema, with `x` for `self` and `input`. It gives a Tensor, or one for each result. It serves every overload that
has the arguments that it needs, and leaves the others at their defaults.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from torch._ops import OpOverload

Rule = Callable[..., Any]
Test = Callable[[Mapping[str, Any]], Any]  # of a call's arguments, as PyTorch passes them
R = TypeVar("R", bound=Rule)

_FIRST = ("self", "input", "a", "inp")
# A rule need not take these arguments: they change no value, or show in the result's shape and dtype.
_WITHOUT_EFFECT = {
    *("size", "shape", "dtype", "output_dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"),
    *("keepdim", "implicit", "requires_grad", "half_to_float", "sparse", "sparse_grad", "cudnn_enable"),
    *("cudnn_enabled", "output_size", "output_padding", "path"),
}


# Functions that make an operator's fake results in its place. PyTorch's own get some shapes wrong, miss a check, or add
# guards on the sizes while they choose a kernel.
SHAPES: dict[OpOverload, Callable[..., Any]] = {}

# By an operator's name, why the calls that no rule serves have no formula.
REFUSALS = {
    **dict.fromkeys(("view_as_complex", "_fft_r2c"), "gives complex numbers, which a spec cannot hold"),
    **dict.fromkeys(
        ("scatter_reduce", "index_reduce"), "reduces at places from data, where a spec's scatters can only add"
    ),
}


class _Row(NamedTuple):
    rule: Rule
    needs: Collection[str]  # the arguments that an overload must have
    takes: Collection[str]  # those that the rule is passed, if the overload has them
    when: Test | None


_TABLE: dict[str, list[_Row]] = defaultdict(list)


def add(names: str, rule: Rule, needs: Collection[str], takes: Collection[str], when: Test | None) -> None:
    for name in names.split():
        _TABLE[name].append(_Row(rule, needs, takes, when))


def rule(names: str, when: Test | None = None) -> Callable[[R], R]:
    """Lists a function for the operators in `names`, which spaces separate, in calls whose arguments pass `when`."""

    def register(function: R) -> R:
        _, *parameters = inspect.signature(function).parameters.values()
        needs = [each.name for each in parameters if each.default is each.empty]
        add(names, function, needs, [each.name for each in parameters], when)
        return function

    return register


def takes_floats(arguments: Mapping[str, Any]) -> bool:
    return bool(arguments["x"].is_floating_point())


def _name(argument: Any) -> str:
    return "x" if argument.name in _FIRST else str(argument.name)


def arguments_of(operator: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """All of a call's arguments, by the names that rules use."""
    return {
        _name(each): args[position] if position < len(args) else kwargs.get(each.name, each.default_value)
        for position, each in enumerate(operator._schema.arguments)
    }


def rule_for(operator: OpOverload, arguments: Mapping[str, Any]) -> tuple[Rule, dict[str, Any]] | None:
    """The first rule that serves the call, and its arguments."""
    if operator.namespace not in ("aten", "prims") or operator._schema.is_mutable:
        return None
    given = {  # those that are not at their defaults
        _name(each)
        for each in operator._schema.arguments
        if type(value := arguments[_name(each)]) is not type(each.default_value) or value != each.default_value
    }
    for row in _TABLE.get(operator.overloadpacket.__name__, ()):
        fits = arguments.keys() >= {*row.needs} and given <= {*row.takes, *_WITHOUT_EFFECT}
        if fits and (row.when is None or row.when(arguments)):
            return row.rule, {name: arguments[name] for name in row.takes if name in arguments}
    return None
