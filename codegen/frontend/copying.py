"""Rewrites the formulas of a spec in `use` in terms of its caller's tensors, sizes and indices."""

from dataclasses import replace

from codegen.frontend import fractions
from codegen.frontend.arguments import Arguments
from codegen.frontend.scope import Array, index_names
from codegen.ir import facts
from codegen.ir.casts import DOUBLE
from codegen.ir.dtypes import DTYPES
from codegen.ir.nodes import ONE, Apply, Const, Expr, Index, Load, Reduce, Symbol, convert
from codegen.ir.op import Definition, Op, Scatter, expressions_of
from codegen.ir.primitives import apply
from codegen.ir.walk import fresh, row_major


class Copier:
    """Copies the expressions and definitions of `op`, the callee's, for one call.

    The four public dicts are keyed by the callee's names. Each name must be entered before a copy that mentions it.
    """

    def __init__(self, op: Op, arguments: Arguments) -> None:
        self.callee, self.context = arguments.callee, arguments.scope.context
        self._passed, self._line = arguments.nodes, arguments.call.lineno
        self.symbols = dict(arguments.params)  # the caller's value of each size and param
        self.groups: dict[str, tuple[Expr, ...]] = {}  # the caller's axes that each group stands for
        self.tensors = dict(arguments.inputs)  # the caller's tensor, or number, for each input and definition
        self.stand_ins: dict[str, Array] = {}  # a copy of each argument whose gradient a written backward gives
        self._types = {tensor.name: tensor.type for tensor in op.inputs}
        self._copies: dict[Expr, Expr] = {}
        self._expansions: dict[Index, tuple[Index, ...]] = {}
        self._index_names: dict[tuple[str, int], str] = {}
        self._taken = self.context.reserved.union(*map(index_names, expressions_of(op.all_definitions)))

    def definition(self, definition: Definition) -> Definition:
        scatters = tuple(
            Scatter(self._indices(s.indices), self._subscripts(s.subscripts), self.expr(s.value), self.expr(s.where))
            for s in definition.scatters
        )
        indices = self._indices(definition.indices)
        loops = tuple(
            replace(loop, name=f"{self._line}:{loop.name}", index=self._index_name(index, 0))
            for loop, index in zip(definition.loops, definition.steps, strict=True)
        )
        return replace(definition, indices=indices, value=self.expr(definition.value), scatters=scatters, loops=loops)

    def is_group(self, extent: Expr) -> bool:
        return isinstance(extent, Symbol) and extent.name in self.callee.groups

    def extents(self, extent: Expr) -> tuple[Expr, ...]:
        """The caller's axes for one of the callee's: any number for a group, and else one."""
        if isinstance(extent, Symbol) and self.is_group(extent):
            return self.groups[extent.name]
        copy = self.expr(extent)
        return (copy * 1 if self.context.is_group(copy) else copy,)

    def _indices(self, indices: tuple[Index, ...]) -> tuple[Index, ...]:
        """An index over a group becomes one index for each of the caller's axes."""
        for index in indices:
            if index not in self._expansions:
                extents = enumerate(self.extents(index.extent))
                self._expansions[index] = tuple([Index(self._index_name(index, n), extent) for n, extent in extents])
        return tuple(part for index in indices for part in self._expansions[index])

    def _index_name(self, index: Index, part: int) -> str:
        key = index.name, part
        if key not in self._index_names:
            keeps = part == 0 and index.name not in self.context.reserved
            self._index_names[key] = index.name if keeps else fresh(index.name, self._taken)
            self._taken.add(self._index_names[key])
        return self._index_names[key]

    def _subscripts(self, subscripts: tuple[Expr, ...]) -> tuple[Expr, ...]:
        found: list[Expr] = []
        for subscript in subscripts:
            found += self._indices((subscript,)) if isinstance(subscript, Index) else [self.expr(subscript)]
        return tuple(found)

    def expr(self, node: Expr) -> Expr:
        if node not in self._copies:
            self._copies[node] = self._rebuilt(node)
        return self._copies[node]

    def dtype_code(self, name: str) -> Expr | None:
        """What `dtype(name)` means in the caller. None if the caller computed that tensor, since it is not rounded."""
        tensor, declared = self.tensors[name], self.callee.inputs[name].type
        if declared.dtype in DTYPES:
            return Const(DTYPES.index(declared.dtype))
        if name not in self._passed and declared.follows:
            return self.dtype_code(declared.follows)
        if isinstance(tensor, Array) and tensor.is_input and tensor.type == self._types[name]:
            return facts.dtype_code(tensor.name)
        return None

    def _rebuilt(self, node: Expr) -> Expr:
        match node:
            case Apply(function="cast", args=(Symbol() as symbol, value)):
                code = self.dtype_code(str(facts.tensor_of_code(symbol)))
                return self.expr(value) if code is None else apply("cast", code, self.expr(value))
            case Symbol():
                return self.symbols[node.name]
            case Index():
                # Only `random` takes the index of a group as a number, and that counts row-major.
                return row_major(self._indices((node,)))
            case Load():
                tensor = self.stand_ins.get(node.tensor) or self.tensors[node.tensor]
                element = tensor.load(self._subscripts(node.subscripts)) if isinstance(tensor, Array) else tensor
                value, declared = convert(fractions.inexact(element), node.type), self.callee.inputs.get(node.tensor)
                is_double = declared and declared.type.dtype == "float64" and node.tensor in self._passed
                return apply("cast", DOUBLE, value) if is_double else value
            case Reduce():
                # A group of no axes has one element.
                indices = self._indices(node.indices) or (Index(self._index_name(node.indices[0], 0), ONE),)
                default = None if node.default is None else self.expr(node.default)
                return Reduce(node.kind, indices, self.expr(node.body), self.expr(node.where), default, node.first_tie)
        return node.with_children([self.expr(child) for child in node.children])
