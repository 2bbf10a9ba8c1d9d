"""Runs a function on fake tensors, and lists the operators that it calls.

An operator that has a rule is kept whole. Any other is replaced by PyTorch's decomposition of it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from codegen.convert import source
from codegen.convert.operators.creation import literal
from codegen.convert.operators.normalising import WITH_STATISTICS
from codegen.convert.operators.table import REFUSALS, SHAPES, arguments_of, rule_for
from codegen.convert.operators.views import detach, overwritten, untracked_write
from codegen.convert.tensors import Like, Refused
from codegen.errors import Location, SpecError

aten = torch.ops.aten
_MOST_LITERALS = 64
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_REASONS = {
    torch.Tag.nondeterministic_seeded: "draws random numbers: leave it out, as `.eval()` does, and use `random`",
    torch.Tag.data_dependent_output: "turns data into a Python value; for a branch, use torch.where",
    torch.Tag.dynamic_output_shape: "gives a shape that depends on data",
}


@dataclass(eq=False)
class Step:
    """One call of a rule. An input is a step without one. Tensors among the arguments are Results."""

    rule: Callable[..., Any] | None
    arguments: dict[str, Any]
    results: list[Like]  # with PyTorch's symbolic sizes
    operator: str = ""
    where: Location | None = None
    is_detached: bool = False  # no gradient passes it
    variable: str = ""  # what the user's code assigns the result to


@dataclass(frozen=True)
class Result:
    """One of the tensors that a step returns."""

    step: Step
    position: int = 0


def _likes(results: Any) -> list[Like]:
    return [Like(tuple(each.shape), each.dtype) for each in tree_leaves(results) if each is not None]


def _name_of(operator: OpOverload) -> str:
    return str(operator.name()).replace("::", ".")


def _shares_memory(a: torch.Tensor, b: Any) -> bool:
    return isinstance(b, FakeTensor) and a.untyped_storage()._cdata == b.untyped_storage()._cdata


class Recorder(TorchDispatchMode):
    def __init__(self, restored: Callable[[Any], Any]) -> None:
        """`restored` turns a param's stand-in back into its symbol, for decompositions to compute with."""
        super().__init__()
        self._restored = restored
        self.steps: list[Step] = []
        self._held: dict[int, tuple[torch.Tensor, Result]] = {}  # what each tensor holds now, by its id
        self._bases: dict[int, torch.Tensor] = {}  # the tensor that a view is a view of
        self._inputs: set[int] = set()
        self._just_made: torch.Tensor | None = None  # the last operator's result, if that was a factory such as `zeros`
        self._running: list[OpOverload] = []  # the user's operator, then those that it was decomposed into

    def add_input(self, tensor: torch.Tensor) -> Result:
        self._inputs.add(id(tensor))
        return self._hold(tensor, Result(Step(None, {}, _likes(tensor))))

    def result_of(self, tensor: torch.Tensor) -> Result:
        """What the tensor holds now. A view is taken again if its base has been written to."""
        if id(tensor) not in self._held:
            return self._hold(tensor, self._constant(tensor))
        result = self._held[id(tensor)][1]
        if id(tensor) not in self._bases:
            return result
        base = self.result_of(self._bases[id(tensor)])
        if base == result.step.arguments["x"]:
            return result
        step = self._add(replace(result.step, arguments=result.step.arguments | {"x": base}))
        return self._hold(tensor, Result(step, result.position))

    def _hold(self, tensor: torch.Tensor, result: Result) -> Result:
        self._held[id(tensor)] = tensor, result
        return result

    def _add(self, step: Step) -> Step:
        self.steps.append(step)
        return step

    def _record(self, rule: Callable[..., Any], arguments: dict[str, Any], results: Any) -> Step:
        operator = _name_of(self._running[0]) if self._running else "the function"
        held = tree_map_only(torch.Tensor, self.result_of, arguments)
        is_detached = rule is detach or not torch.is_grad_enabled()
        return self._add(Step(rule, held, _likes(results), operator, source.current_line(), is_detached))

    def _constant(self, tensor: torch.Tensor) -> Result:
        """A tensor that the function holds or spells out."""
        if isinstance(tensor, FakeTensor) or tensor.numel() > _MOST_LITERALS or tensor.requires_grad:
            raise Refused("reads a tensor that is no input: pass it as an argument, or register it in the module")
        with torch.utils._python_dispatch._disable_current_modes():
            values = tensor.flatten().tolist()
        return Result(self._record(literal, {"values": values}, tensor))

    def _write(self, tensor: torch.Tensor, value: Result, is_hidden: bool) -> None:
        """Makes `value` the tensor's content, or writes it into a view's base. Autograd does not see a hidden write."""
        if not isinstance(tensor, FakeTensor):
            raise Refused("changes a tensor that is no input")
        if (base := self._bases.get(id(tensor))) is None:
            if id(tensor) not in self._inputs:
                if is_hidden:
                    value = Result(self._record(untracked_write, {"x": tensor, "value": value}, tensor))
                    value.step.is_detached = False
            elif not _without_writes(self._running[0]):  # a side effect, as on running statistics, has no gradient
                value = Result(self._record(detach, {"x": value}, tensor))
            self._hold(tensor, value)
            return
        view = self.result_of(tensor)
        others = {key: each for key, each in view.step.arguments.items() if key != "x"}
        taken = replace(view.step, arguments=others, is_detached=False)
        arguments = {"x": base, "view": taken, "position": view.position, "value": value}
        self._write(base, Result(self._record(overwritten, arguments, base)), is_hidden or view.step.is_detached)

    def __torch_dispatch__(self, operator: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if operator.namespace == "prim" or operator.name().startswith(("aten::sym_", "aten::is_contiguous")):
            return operator(*args, **kwargs or {})
        if operator is aten.detach.default and args[0] is self._just_made:
            # Not the user's: PyTorch detaches a factory's result if something else, here this recorder, refers to it.
            operator = aten.alias.default
        self._running.append(operator)
        try:
            results = self._run(operator, args, kwargs or {})
            if len(self._running) == 1:
                self._finish(operator, results)
            return results
        except Refused as refusal:
            names = [_name_of(each) for each in self._running]
            within = f", which {names[0]} calls," if names[0] != names[-1] else ""
            raise SpecError(f"{names[-1]}{within} {refusal}", source.current_line()) from None
        finally:
            self._running.pop()

    def _finish(self, operator: OpOverload, results: Any) -> None:
        """Runs after each operator that the user's code called, and not after those inside a decomposition."""
        if any(frame.f_code is torch.autograd.Function.apply.__code__ for frame in source.frames()):
            raise Refused("runs in an autograd.Function, whose backward would be lost: convert its formula alone")
        is_factory = any(each.name == "pin_memory" for each in operator._schema.arguments)
        self._just_made = results if is_factory and operator.overloadpacket not in (aten.to, aten._to_copy) else None
        if isinstance(results, torch.Tensor):
            self.result_of(results).step.variable = source.current_variable()

    def _run(self, operator: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
        arguments = arguments_of(operator, args, kwargs)
        if any(isinstance(each, torch.Tensor) and each.is_complex() for each in tree_leaves(arguments)):
            raise Refused("takes complex numbers, which a spec cannot hold")
        if found := rule_for(operator, arguments):
            return self._apply(*found, SHAPES.get(operator, operator)(*args, **kwargs))
        is_composite = operator.has_kernel_for_dispatch_key(_COMPOSITE) or _COMPOSITE in operator.py_kernels
        if not is_composite and (reasons := [_REASONS[tag] for tag in _REASONS if tag in operator.tags]):
            raise Refused(reasons[0])
        if pure := _without_writes(operator):
            return self._run_in_place(operator, pure, args, kwargs)
        with self:
            if is_composite:
                return operator.decompose(*args, **kwargs)
            if operator in decomposition_table and operator not in self._running[:-1]:
                args, kwargs = tree_map(self._restored, (args, kwargs))
                results = decomposition_table[operator](*args, **kwargs)
                if operator.overloadpacket.__name__ in WITH_STATISTICS:
                    return results[0], *(each.detach() for each in results[1:])
                if results is not NotImplemented:
                    return results
        raise Refused(REFUSALS.get(operator.overloadpacket.__name__, "has no formula"))

    def _apply(self, rule: Callable[..., Any], arguments: dict[str, Any], results: Any) -> Any:
        base = arguments.get("x")
        step = self._record(rule, arguments, results)
        for position, tensor in enumerate(each for each in tree_leaves(results) if each is not None):
            if tensor.is_complex() or tensor.layout != torch.strided:
                raise Refused("gives a complex or sparse tensor, which a spec cannot hold")
            if tensor is base:
                continue
            self._hold(tensor, Result(step, position))
            if _shares_memory(tensor, base):
                self._bases[id(tensor)] = base  # type: ignore[assignment]
        return results

    def _run_in_place(self, operator: OpOverload, pure: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
        target = args[0]
        with self:
            value = pure(*args, **kwargs)
            if torch.Tag.inplace_view not in operator.tags:
                if value.dtype != target.dtype:
                    value = aten.copy(target, value)
                self._write(target, self.result_of(value), not torch.is_grad_enabled())
                return target
        result = self.result_of(value)
        if id(target) in self._bases or any(self._bases[key] is target for key in self._bases.keys() - {id(value)}):
            raise Refused("reshapes a tensor in place that shares its memory")
        self._hold(target, result)
        return operator(*args, **kwargs)


def _without_writes(operator: OpOverload) -> OpOverload | None:
    """The out-of-place form of an in-place operator, such as `add` for `add_`. None for any other operator."""
    name = operator.overloadpacket.__name__
    pure = name.replace("__i", "__", 1) if name.startswith("__i") else name.removesuffix("_")
    if pure == name or not operator._schema.is_mutable or not hasattr(aten, pure):
        return None
    packet, types = getattr(aten, pure), [str(each.type) for each in operator._schema.arguments]
    overloads = (getattr(packet, each) for each in packet.overloads())
    return next((each for each in overloads if [str(a.type) for a in each._schema.arguments] == types), None)
