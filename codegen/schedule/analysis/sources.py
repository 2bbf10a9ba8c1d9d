"""Which tensors and casts a product's factors are made from. Those decide the type in which it multiplies."""

from collections.abc import Collection
from typing import NamedTuple

from codegen.ir import facts
from codegen.ir.dtypes import DTYPES, FLOAT8S, HALVES
from codegen.ir.nodes import Apply, Const, Expr, Load, Symbol, Type, args_of
from codegen.ir.walk import loads_in, postorder, tensors_read
from codegen.schedule.memory import Memory
from codegen.schedule.variant import without_autocast

_ROUNDED_TO = {f"to_{dtype}": dtype for dtype in (*HALVES, *FLOAT8S)}


class Sources(NamedTuple):
    tensors: list[str]  # the float ones, in the op's order, without float8s, which either 16-bit type holds
    casts: set[str]  # the 16-bit types that they are rounded to on the way. What lies behind a cast does not count.


def sources_of(factors: Collection[Expr], memory: Memory) -> Sources:
    """What is only read by a condition or a subscript does not count.

    The inputs stand in for an upstream gradient that lacks some of its factor's axes, so that a float32 loss has a
    16-bit backward.
    """
    op, variant = memory.op, memory.variant
    finder = _Finder(memory)
    for factor in factors:
        finder.visit(factor, frozenset(load.tensor for load in loads_in(factor) if load.free >= factor.free))
    if variant.is_late and not variant.free_layouts:  # a template reads all of a product's tensors as one type
        finder.tensors |= tensors_read(*factors)
    given = [name for name in variant.dtypes if op.tensors[name].type == Type.FLOAT and not op.tensors[name].saved]
    given = [name for name in given if op.tensors[name].dtype not in FLOAT8S]
    # A file's gradients share a stored factor only if their types are the same formula.
    reads_saved = any(op.tensors[name].saved for name in tensors_read(*factors) & op.tensors.keys())
    if finder.has_unknown or (variant.is_late and reads_saved):
        finder.tensors |= op.forward_inputs.intersection(given) or {*given}
    models = without_autocast(op, {name: name for name in variant.dtypes if not op.tensors[name].saved})
    tensors = dict.fromkeys(str(models[name]) for name in given if name in finder.tensors)
    return Sources(list(tensors), finder.casts & set(HALVES))


class _Finder:
    def __init__(self, memory: Memory) -> None:
        self.memory, self.definitions = memory, {each.name: each for each in memory.op.definitions}
        self.tensors, self.casts = set[str](), set[str]()
        self.has_unknown = False  # some value, as one that was saved, may come from any input
        self.followed: set[str] = set()

    def visit(self, root: Expr, whole: frozenset[str] = frozenset()) -> None:
        """`whole` are the tensors that count even if they are upstream gradients."""
        for node in postorder(root, enter=self._enters):
            if isinstance(node, Load) and node.type == Type.FLOAT:
                self._read(node.tensor, whole)
            elif isinstance(rounded := rounded_to(node), Symbol):
                self.tensors.add(str(facts.tensor_of_code(rounded)))
            elif rounded:
                self.casts.add(rounded)

    def _enters(self, node: Expr) -> bool:
        return node.type == Type.FLOAT and not isinstance(node, Load) and rounded_to(node) is None

    def _read(self, name: str, whole: frozenset[str]) -> None:
        buffer, tensor = self.memory.buffers.get(name), self.memory.op.tensors.get(name)
        if name in self.followed or (buffer and buffer.dtype is not None and buffer.original is None):
            return  # such a buffer was rounded to be a factor
        if definition := self.definitions.get(name):
            self.followed.add(name)
            for value in (definition.value, *(scatter.value for scatter in definition.scatters)):
                self.visit(value)
        elif tensor is None or tensor.saved or (tensor.upstream and name not in whole):
            self.has_unknown = True
        else:
            self.tensors.add(name)


def rounded_to(node: Expr) -> str | Symbol | None:
    """For a cast to a short float, its dtype; for one to `dtype(x)`, the symbol of that dtype's code."""
    if not isinstance(node, Apply) or node.type != Type.FLOAT:
        return None
    if node.function == "select" and (test := args_of(node.args[0], "eq")):  # as `casts.by_dtype` spells it
        code = test[0]
    elif node.function == "cast":
        code = node.args[0]
        if isinstance(code, Const):
            return _ROUNDED_TO.get(f"to_{DTYPES[int(code.value)]}")
    else:
        return _ROUNDED_TO.get(node.function)
    return code if isinstance(code, Symbol) and facts.tensor_of_code(code) else None
