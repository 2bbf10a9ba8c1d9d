"""Runs the rules of a trace's steps, which gives the definitions."""

import functools
from typing import Any

from torch.utils._pytree import tree_map

from codegen.convert.recorder import Result, Step
from codegen.convert.tensors import Like, Refused, Tensor, detached, indices_of, tensor_of
from codegen.convert.terms import Definition, Read
from codegen.convert.tracing import Trace
from codegen.errors import SpecError


class Lowering:
    """The Tensor of each Result. Rules run only once tracing has ended, when it is known which sizes are equal."""

    def __init__(self, trace: Trace) -> None:
        self._symbols = trace.symbols
        self._tensors: dict[Step, list[Tensor]] = {}
        self.inputs: list[Definition] = []
        for result in trace.inputs:
            (like,) = self._likes(result.step)
            self.inputs.append(Definition(tuple(indices_of(like.shape))))
            self._tensors[result.step] = [tensor_of(self.inputs[-1], like.dtype)]
        for step in trace.steps:
            try:
                self._tensors[step] = self._run(step)
            except Refused as refusal:
                raise SpecError(f"{step.operator} {refusal}", step.where) from None
            if step.variable:
                _name(self._tensors[step][0], step.variable)

    def __getitem__(self, result: Result) -> Tensor:
        return self._tensors[result.step][result.position]

    def _likes(self, step: Step) -> list[Like]:
        return [Like(tuple(map(self._symbols.resolved, like.shape)), like.dtype) for like in step.results]

    def _argument(self, value: Any) -> Any:
        if isinstance(value, Step):
            return functools.partial(self._run, value)
        return self[value] if isinstance(value, Result) else self._symbols.resolved(value)

    def _run(self, step: Step, **more: Any) -> list[Tensor]:
        assert step.rule
        likes = self._likes(step)
        made = step.rule(likes[0] if len(likes) == 1 else likes, **tree_map(self._argument, step.arguments), **more)
        tensors = [made] if isinstance(made, Tensor) else made
        shaped = [_shaped(like, tensor) for like, tensor in zip(likes, tensors, strict=True)]
        return [detached(tensor) if step.is_detached else tensor for tensor in shaped]


def _shaped(like: Like, tensor: Tensor) -> Tensor:
    """A rule's result in PyTorch's shape. The rule may have kept axes of size 1, or left out some that broadcast."""
    if 0 in like.shape:
        return Tensor(like.shape, like.dtype, lambda at: 0)
    if tensor.rank <= like.rank:
        return Tensor(like.shape, like.dtype, tensor.broadcast)
    kept = [axis for axis, size in enumerate(like.shape) if size != 1]

    def element(at: list[Any]) -> Any:
        subscripts = (at[axis] for axis in kept)
        return tensor[[0 if size == 1 else next(subscripts) for size in tensor.shape]]

    return Tensor(like.shape, like.dtype, element)


def _name(tensor: Tensor, variable: str) -> None:
    """Names the definition behind the tensor, or behind the view, after the user's variable, unless it has a name."""
    term = tensor[indices_of(tensor.shape)]
    if isinstance(term, Read) and term.source.body is not None and not term.source.variable:
        term.source.variable = variable
