"""An op's tensors as plain data, and the check of a call's shapes and dtypes against them."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from codegen.errors import CallError
from codegen.host.layouts import layout_number, spread
from codegen.host.params import FLOAT_OUTPUTS
from codegen.host.views import View, axis_order, dense_strides, merge_axes, span_of
from codegen.ir.dtypes import model_of

FAMILIES = {
    "float": ("float32", "float16", "bfloat16", "float64"),
    "int": ("int64", "int32"),
    "any": ("float32", "float16", "bfloat16", "float64", "int64", "int32", "int16", "int8", "uint8", "bool"),
}

MOST_PARTS = 8

Layout = Mapping[str, Sequence[int]]  # each tensor's axes, from the outermost


class Declared(NamedTuple):
    """A tensor as the spec has it. An axis is a name, `*group`, a number or an expression."""

    name: str
    dtype: str
    axes: tuple[str, ...]
    optional: bool = False
    like: tuple[str, ...] = ()  # a result takes the axis order of the first of these inputs that was passed
    twin: str = ""  # the output whose named layouts a saved value has too

    def spread(self, rank: int) -> list[range]:
        """Where each declared axis lies in a tensor of that rank."""
        places: list[range] = []
        for axis in self.axes:
            start = places[-1].stop if places else 0
            places.append(range(start, start + (rank - len(self.axes) + 1 if axis[0] == "*" else 1)))
        return places

    def order(self, layout: Sequence[int], rank: int) -> list[int]:
        """The order of all the axes of a tensor of that rank, from an order of the declared ones."""
        return spread(layout, next((at for at, axis in enumerate(self.axes) if axis[0] == "*"), rank), rank)


class Signature(NamedTuple):
    inputs: tuple[Declared, ...]
    outputs: tuple[Declared, ...]
    # Checks the requirements on the params and sizes so far, and gives the other sizes and the axes' expressions.
    derive: Callable[[Mapping[str, Any]], Mapping[str, Any]] | None = None
    layouts: tuple[Layout, ...] = ()
    inplace: tuple[tuple[str, str], ...] = ()  # output and input
    ordered: tuple[str, ...] = ()  # the groups whose axes must not be sorted


class Sizes(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        raise CallError(f"the size of {name} is unknown, since no input that has it was passed")


class Binding:
    """A call that fits a signature. `sizes` holds the params too, and a group's shape under `*group`."""

    def __init__(self, signature: Signature, inputs: Mapping[str, View], params: Mapping[str, Any]) -> None:
        self.signature, self.inputs, self.sizes = signature, dict(inputs), Sizes(params)
        self.origins: dict[str, str] = {}
        for declared in signature.inputs:
            if declared.name not in inputs and not declared.optional:
                raise CallError(f"the input {declared.name} is missing")
        self.passed = [declared for declared in signature.inputs if declared.name in inputs]
        for declared in self.passed:
            self._check_dtype(declared)
            self._match(declared, lambda axis: axis.lstrip("*").isidentifier())
        if signature.derive:
            derived = signature.derive(self.sizes)
            self.origins = {axis: name for axis, name in self.origins.items() if axis not in derived}
            self.sizes.update(derived)
        for declared in self.passed:
            self._match(declared, lambda axis: True)
        for axis in (axis for declared in signature.inputs for axis in declared.axes):
            self._extent(axis)  # raises for a size that only an absent input has
        self.layout_number = layout_number(*map(self._arranged, signature.layouts))
        self.layout: Layout = ({}, *signature.layouts)[self.layout_number]
        self.outputs = {declared.name: self.result(declared) for declared in signature.outputs}

    def _arranged(self, layout: Layout) -> list[tuple[View, list[int]]]:
        named = [(self.inputs[each.name], each) for each in self.passed if each.name in layout]
        return [(view, each.order(layout[each.name], len(view.shape))) for view, each in named]

    def _check_dtype(self, declared: Declared) -> None:
        found, wanted = self.inputs[declared.name].dtype, declared.dtype
        while model_of(wanted):
            source = model_of(wanted)
            if source in self.inputs and found != self.inputs[source].dtype:
                raise CallError(f"{declared.name} is {found}, but must be {self.inputs[source].dtype}, as {source} is")
            wanted = next(each.dtype for each in self.signature.inputs if each.name == source)
        if found not in FAMILIES.get(wanted, (wanted,)):
            raise CallError(f"{declared.name} is {found}, but must be {' or '.join(FAMILIES.get(wanted, (wanted,)))}")

    def _match(self, declared: Declared, chosen: Callable[[str], bool]) -> None:
        """Takes the sizes that are still unknown from the chosen axes, and compares the others."""
        name, axes, shape = declared.name, declared.axes, self.inputs[declared.name].shape
        form = f"[{', '.join(axes)}]"
        grouped = any(axis[0] == "*" for axis in axes)
        if len(shape) < len(axes) - 1 if grouped else len(shape) != len(axes):
            rank = f"at least {len(axes) - 1}" if grouped else len(axes)
            raise CallError(f"{name} must have rank {rank}, as in {form}, but has shape {shape}")
        for axis, place in zip(axes, declared.spread(len(shape)), strict=True):
            found: Any = shape[place.start : place.stop] if axis[0] == "*" else shape[place.start]
            if axis not in self.sizes and not axis.isdigit():
                self.sizes[axis], self.origins[axis] = found, name
                if axis[0] == "*":
                    self.sizes[axis[1:]] = math.prod(found)
            elif chosen(axis) and found != self._extent(axis):
                if origin := self.origins.get(axis):
                    there = f"{self._extent(axis)} in {origin} of shape {self.inputs[origin].shape}"
                    raise CallError(f"{axis} is {there}, but {found} in {name} of shape {shape}")
                value = "" if axis.isdigit() else f" with {axis} = {self._extent(axis)}"
                raise CallError(f"{name} must have shape {form}{value}, but has {shape}")

    def _extent(self, axis: str) -> Any:
        return int(axis) if axis.isdigit() else self.sizes[axis]

    def dtype_of(self, dtype: str) -> str:
        """The dtype that a result has in this call, from its declared one."""
        if model_of(dtype):
            source = next(each for each in self.signature.inputs if each.name == model_of(dtype))
            return self.inputs[source.name].dtype if source.name in self.inputs else self.dtype_of(source.dtype)
        if dtype == "wide":
            return "float64" if any(view.dtype == "float64" for view in self.inputs.values()) else "float32"
        if dtype == "float":
            return next((self.inputs[each.name].dtype for each in self.passed if each.dtype == "float"), "float32")
        return FAMILIES.get(dtype, (dtype,))[0]

    def result(self, declared: Declared) -> View:
        """An output, a saved value or a gradient, as it is to be allocated."""
        if source := dict(self.signature.inplace).get(declared.name):
            return self.inputs[source]
        shape = sum((self.sizes[axis] if axis[0] == "*" else (self._extent(axis),) for axis in declared.axes), ())
        if any(size < 0 for size in shape):
            raise CallError(f"{declared.name}[{', '.join(declared.axes)}] cannot have shape {shape}")
        if named := self.layout.get(declared.twin or declared.name):
            order = declared.order(named, len(shape))
        else:
            models = [self.inputs[name] for name in declared.like if name in self.inputs]
            order = axis_order(shape, models[0].strides) if models else list(range(len(shape)))
        widened = self.sizes.get(FLOAT_OUTPUTS) if declared.dtype == "float" else None
        return View(shape, dense_strides(shape, order), widened or self.dtype_of(declared.dtype))

    def facts(self, tensors: Sequence[Declared], views: Mapping[str, View]) -> dict[str, Any]:
        """The values of the symbols in `ir/facts.py` for these tensors and their groups. One with no view is absent."""
        found: dict[str, Any] = {}
        for declared in tensors:
            name, view = declared.name, views.get(declared.name)
            if view is None:
                own = {"present": False, "dtype": self.dtype_of(declared.dtype), "address": 0, "span": 0}
                strides = (0,) * len(declared.axes)
            else:
                own = {"present": True, "dtype": view.dtype, "address": view.address, "span": span_of(view)}
                strides = tuple(view.strides[at.start] if at else 0 for at in declared.spread(len(view.shape)))
            found |= {f"{name}.{fact}": value for fact, value in own.items()}
            found |= _with_items(f"{name}.stride", strides) | {f"{name}.group_stride": ()}
        for axis in self.sizes:
            if axis[0] == "*":
                found |= self._group_facts(axis[1:], tensors, views)
        return found

    def _group_facts(self, group: str, tensors: Sequence[Declared], views: Mapping[str, View]) -> dict[str, Any]:
        """The parts that a group's axes merge into, and each tensor's strides over them."""
        axis = f"*{group}"
        shape = self.sizes[axis]
        starts = {each.name: each.axes.index(axis) for each in tensors if axis in each.axes}
        strides = {name: views[name].strides[at : at + len(shape)] for name, at in starts.items() if name in views}
        sizes, *parts = merge_axes(shape, list(strides.values()), group not in self.signature.ordered)
        if len(sizes) > MOST_PARTS:
            raise CallError(f"{axis} has {len(sizes)} axes that do not merge, and the limit is {MOST_PARTS}")
        merged = dict(zip(strides, parts, strict=True))
        found = {f"{group}.rank": len(sizes), **_with_items(f"{group}.size", sizes)}
        for name in starts:
            found |= _with_items(f"{name}.group_stride", merged.get(name, (0,) * len(sizes)))
        return found


def _with_items(name: str, items: tuple[int, ...]) -> dict[str, Any]:
    """The tuple under its name, each item as `name[at]`, and the last also as `name[-1]`."""
    places = range(-1, len(items)) if items else ()
    return {name: items} | {f"{name}[{at}]": items[at] for at in places}
