"""What a late kernel leaves open until it is compiled: dtypes, the length of vectors and the width of positions.

For any other kernel the variant has the answers.
"""

from collections.abc import Sequence
from functools import reduce

from codegen.ir import facts
from codegen.ir.dtypes import HALVES, ITEM_SIZES, SHORT_FLOATS
from codegen.ir.nodes import Apply, Expr, Index, Load, Symbol, Type, args_of, lift, select
from codegen.ir.op import Op
from codegen.ir.ranges import divisor
from codegen.ir.walk import find, tensors_read
from codegen.schedule.analysis.access import access_pattern
from codegen.schedule.analysis.vectors import Vectors, vectors_of
from codegen.schedule.cluster import Cluster
from codegen.schedule.late import Late, both, either, equal, gcd, is_constant, is_late
from codegen.schedule.memory import Memory
from codegen.schedule.targets import Target
from codegen.schedule.tilings.templates import moves_vectors
from codegen.schedule.variant import switches_of
from codegen.tiles.kernel import (
    FLOAT,
    INDEX,
    REAL,
    ROUGH,
    TF32,
    VECTOR,
    Scalar,
    Statement,
    expressions_read,
    statements,
)

INDEX_TYPE = Symbol(facts.plan_name("INDEX"))  # a late plan defines these two
VECTOR_LENGTH = Symbol(facts.plan_name("VECTOR"), least=1, most=8)


class Instance:
    def __init__(self, cluster: Cluster, memory: Memory, target: Target) -> None:
        self.cluster, self.memory, self.target, self.variant = cluster, memory, target, memory.variant
        may_move = target.compiles_at_the_call or moves_vectors(access_pattern(cluster, memory))
        self.vectors = vectors_of(cluster, memory) if self.variant.is_late and may_move else Vectors()
        self.units: dict[Expr, str] = {}  # the strides that are expected to be 1
        self.outer: dict[Expr, None] = {}  # and those that are expected to be whole vectors
        for name, unit in self.vectors.unit_axes:
            for axis, extent in enumerate(() if name in memory.buffers else memory.op.tensors[name].shape):
                stride = facts.group_stride(name) if memory.op.group_of(extent) else facts.stride(name, axis)
                self.units |= {stride: name} if axis == unit else {}
                self.outer |= {} if axis == unit else {stride: None}
        op, dtypes = memory.op, self.variant.dtypes
        self.results = [t.name for t in op.outputs if t.type == Type.FLOAT and not t.saved and t.name in dtypes]

    @property
    def is_half(self) -> bool | None:
        """Whether every result is rounded to 16 bits. None: the argument `ROUGH` says."""
        dtypes = {self.variant.dtypes[name] or self.memory.op.tensors[name].dtype for name in self.results}
        if not self.variant.is_late:
            return bool(dtypes) and dtypes <= set(SHORT_FLOATS)
        may_be = dtypes and dtypes.isdisjoint(("float32", "float64", "wide"))
        is_open = any(dtype is None for dtype in map(self.variant.dtypes.get, self.results))
        return (
            None if may_be and (self.target.compiles_at_the_call or (is_open and not self.cluster.product)) else False
        )

    def vector_length(self) -> Late:
        """For the host: the longest vector that all of the kernel's sizes and strides allow."""
        limits: list[Late] = [*self.vectors.sizes, *self.outer]
        if not self.target.compiles_at_the_call:  # that compiler would find out for itself what else a vector needs
            tensors = [(name, axis) for name, axis in self.vectors.unit_axes if name not in self.memory.buffers]
            limits = [*self.vectors.sizes, *(facts.vector(name, axis) for name, axis in tensors)]
        return reduce(gcd, limits, self.variant.lanes)

    def is_aligned(self, tensor: str) -> bool:
        if self.variant.is_late:
            return tensor in dict(self.vectors.unit_axes)
        return tensor in self.memory.buffers or tensor in self.variant.aligned

    def is_float(self, element: Load) -> bool:
        """Whether a tensor of no fixed dtype is expected to have the template's. In a product, only the factors do."""
        if self.cluster.product and element.tensor not in tensors_read(*self.cluster.reductions):
            return False
        if (buffer := self.memory.buffers.get(element.tensor)) is None:
            return element.tensor in free_floats(self.memory.op)
        if self.cluster.product and self.cluster.factors:
            return isinstance(self.cluster.factors.dtype, Expr)
        # A factor has the type of its product alone if that may be float32 beside 16-bit tensors.
        named = find(Expr, buffer.dtype) if isinstance(buffer.dtype, Expr) else []
        return {facts.REAL, *map(facts.named_dtype, HALVES)}.isdisjoint(named)

    def may_end_within_a_vector(self, index: Index, vector: int) -> bool:
        if not self.variant.is_late:
            return bool(divisor(index.extent) % vector)
        return vector > 1 and not is_constant(index.extent) and set(self.vectors.sizes).isdisjoint(find(Expr, index))

    def is_argument(self, node: Expr) -> bool:
        """Whether the host computes this integer, which a kernel would otherwise: it is dear, or a whole vector."""
        if not isinstance(node, Apply) or node.type != Type.INT or not self.variant.is_late:
            return False
        dear: tuple[str, ...] = ("gcd", "modular_inverse")
        dear += () if self.target.compiles_at_the_call else ("cdiv", "floordiv", "mod")
        return node.function in dear or (node in self.vectors.sizes and not self.is_constant(node))

    def is_constant(self, node: Expr) -> bool:
        """Whether the kernel's compiler takes the value as a constant.

        That includes a stride, if only its tensor's first axis may vary. Of a single axis, Triton finds a 1 itself.
        """
        if not (self.variant.is_late and self.target.compiles_at_the_call) or node.type == Type.FLOAT:
            return False
        if isinstance(node, Symbol) and (tensor := self.memory.op.tensors.get(facts.tensor_of_stride(node) or "")):
            inner = [self.variant.assume(extent) for extent in tensor.shape[1:]]
            return bool(inner) and all(map(is_constant, inner)) and is_constant(self.variant.assume(node))
        is_switch = (args_of(node, "not") or (node,))[0] in switches_of(self.memory.op)
        return is_constant(node) or is_switch or (isinstance(node, Symbol) and node.type == Type.BOOL)

    def step(self, argument: Expr, otherwise: int) -> int:
        """What is known to divide an argument. In a late kernel, `VECTOR.step` stands for `VECTOR`."""
        is_whole = argument in self.vectors.sizes or (argument in self.outer and argument.type == Type.INT)
        return VECTOR.step if is_whole and not self.is_constant(argument) else otherwise

    def spelled_stride(self, stride: Expr, value: Expr) -> Expr:
        """Marks a stride that is 1 wherever there are vectors, unless the kernel's compiler finds that for itself."""
        is_marked = stride in self.units and not self.target.compiles_at_the_call
        return Apply("unit_stride", (value,), Type.INT) if is_marked else value

    def spelled_location(self, tensor: str) -> tuple[str] | tuple[str, Expr]:
        """The function that finds an element of the tensor's group, and what it takes beside the sizes and strides."""
        function = "locate" if self.target.compiles_at_the_call else "find"
        if facts.group_stride(tensor) in self.outer:
            return function, VECTOR
        return ("find_in_run",) if facts.group_stride(tensor) in self.units and function == "find" else (function,)

    def arguments(self, body: Sequence[Statement], scalars: Sequence[Scalar]) -> list[Scalar]:
        """The arguments that pick the instance. A template takes all but `ROUGH`, which follows from its floats."""
        if not self.variant.is_late:
            return []
        nodes = [expr for statement in statements(body) for expr in expressions_read(statement)]
        functions = {node.function for node in find(Apply, *nodes)}
        product, is_template = self.cluster.factors, not self.target.compiles_at_the_call
        factors = product.dtype if product and isinstance(product.dtype, Expr) else None
        floats = factors if not is_template else facts.SHARED if factors is None else _if_half(factors, facts.SHARED)
        has_vectors = VECTOR in find(Expr, *nodes) or any(each.variable.step > 1 for each in scalars)
        is_rough = any(function.startswith("maybe_rough") for function in functions) and not is_template
        values = {
            FLOAT: floats,
            VECTOR: VECTOR_LENGTH if has_vectors or is_template else None,
            INDEX: INDEX_TYPE,
            REAL: facts.REAL if is_template or not (self.cluster.product or self.variant.real) else None,
            ROUGH: self._rounds_to_half() if is_rough else None,
            TF32: product.tf32 if product and is_late(product.tf32) and not is_template else None,
        }
        dtypes = {VECTOR: "int32", ROUGH: "bool", TF32: "bool"}
        return [
            Scalar(v.name, dtypes.get(v, "type"), value, v, True) for v, value in values.items() if value is not None
        ]

    def _rounds_to_half(self) -> Expr:
        absent = {name: name in self.variant.optional and ~facts.present(name) for name in self.results}
        halves = [either(absent[name], facts.item_size(name) <= 2) for name in self.results]
        return lift(both(equal(facts.REAL, facts.named_dtype("float32")), *halves))


def _if_half(factors: Expr, otherwise: Expr) -> Expr:
    """A template of 16-bit floats rounds its factors to them."""
    is_half, half, single = factors.children
    return select(is_half, half, select(equal(otherwise, single), single, facts.named_dtype("any")))


def free_floats(op: Op) -> list[str]:
    """The tensors whose floats may be of any width: the template's `FLOAT`, if they are all alike."""
    return [name for name, t in op.tensors.items() if t.type == Type.FLOAT and t.dtype not in (*ITEM_SIZES, "wide")]
