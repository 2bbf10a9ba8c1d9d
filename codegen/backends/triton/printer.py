"""Tile kernels as Triton."""

import copy
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from codegen.backends.source import KernelSource
from codegen.backends.spelling import ATOM, WIDTH, indent, wrapped
from codegen.backends.triton.boxes import as_box, as_tile, described, listed
from codegen.backends.triton.patterns import (
    is_tested_alone,
    run_into_the_next_turn,
    serve_without_a_type,
    sums_at_once,
    tests_of,
)
from codegen.backends.triton.values import ValuePrinter
from codegen.ir import facts
from codegen.ir.dtypes import FLOAT8S, HALVES
from codegen.ir.nodes import FALSE, ONE, TRUE, ZERO, Apply, Const, Expr, Index, Symbol, Type, args_of, lift, select
from codegen.ir.walk import replace as replace_nodes
from codegen.schedule.late import is_one, times
from codegen.schedule.tilings.placement import WARP
from codegen.tiles.integers import is_wide
from codegen.tiles.kernel import (
    FLOAT,
    INSTANCE,
    TF32,
    VECTOR,
    Access,
    Append,
    Arange,
    Barrier,
    Branch,
    Declare,
    Describe,
    Dot,
    Fetch,
    Let,
    Loop,
    Pointer,
    Put,
    Read,
    Scalar,
    Scan,
    Series,
    Sort,
    Statement,
    TileReduce,
    Update,
    Var,
    Write,
    float_params,
    statements,
    variables_read,
)

_COMBINERS = {"add": "add", "mul": "multiply", "max": "maximum", "min": "minimum"}


def _masked_product(value: Expr) -> tuple[Expr, Expr] | None:
    """The test and the product, if the value is `a * b if test else 0.0`."""
    match args_of(value, "select"):
        case (test, term, other) if other is Const(0.0) and args_of(term, "mul"):
            return test, term
    return None


class TritonPrinter(ValuePrinter):
    def source(self) -> KernelSource:
        kernel = self.kernel
        head = wrapped(f"def {kernel.name}(", [*map(self._parameter, kernel.parameters)], "):")
        body = [*(f"# {line}" for line in kernel.comment), *self._prologue(), *self._block(kernel.body)]
        options = {
            "num_warps": kernel.warps,
            "num_stages": kernel.stages if kernel.factors else 1,
            "enable_fp_fusion": kernel.may_fuse,
        }
        text = "\n".join(["@triton.jit", *head, *indent(body, 4)])
        return KernelSource(kernel, kernel.name, text, times(kernel.warps, WARP), options)

    def _parameter(self, parameter: Pointer | Scalar) -> str:
        if isinstance(parameter, Pointer):
            return self.names[parameter.name]
        annotation = {"axes": "", "index": "", "bool": ": tl.int1"}.get(parameter.dtype, f": tl.{parameter.dtype}")
        return self.name(parameter.variable) + (": tl.constexpr" if parameter.constant else annotation)

    def _prologue(self) -> Iterator[str]:
        """Prepares the scalar arguments, and names the program's number."""
        kernel, scalars = self.kernel, self._scalars()
        yield from self._casts(scalars, "index", self.index)
        yield from self._casts([each for each in scalars if each.constant], "int64", "tl.int64")
        yield from self._casts([each for each in scalars if each.constant], "bool", "tl.int1")
        yield from self._from_the_device(scalars)
        yield from self._casts(scalars, "float64", self.real)
        for step in sorted({each.variable.step for each in scalars if not each.constant} - {0, 1}):
            whole = [each for each in scalars if each.variable.step == step and not each.constant]
            length = self.name(VECTOR) if kernel.is_late else step
            first, *rest = self._reassigned(whole, f"{{}} // {length} * {length}")
            yield from [f"{first}  # the same, now known to allow vectors", *rest]
        if any(kernel.program in variables_read(each) for each in statements(kernel.body)):
            yield f"{self.name(kernel.program)} = tl.program_id(0)" + f".to({self.index})" * kernel.is_late

    def _scalars(self) -> list[Scalar]:
        """The scalar arguments, but for those that have to stay Python values: types, blocks and numbers of turns."""
        kernel = self.kernel
        lets = [each.value for each in statements(kernel.body) if isinstance(each, Let)]
        turns = [args[1] for value in lets if (args := args_of(value, "repeated"))]
        turns += [each.stop for each in statements(kernel.body) if isinstance(each, Loop) and each.written_out]
        shapes = {*INSTANCE, *kernel.blocks.values(), *turns, kernel.stages}
        return [each for each in kernel.parameters if isinstance(each, Scalar) and each.variable not in shapes]

    @cached_property
    def _typeless(self) -> set[Var]:
        """The arguments of a late kernel that need no cast."""
        scalars = self._scalars()
        flags: set[Expr] = {facts.present(name) for name in self._params(scalars)}
        return serve_without_a_type(self.kernel) | {each.variable for each in scalars if each.value in flags}

    def _casts(self, scalars: Sequence[Scalar], dtype: str, spelled: str) -> Iterator[str]:
        """Casts a late kernel's arguments of that dtype, since no annotation gives them the type that it needs."""
        if self.kernel.is_late:
            untyped = [each for each in scalars if each.dtype == dtype and each.variable not in self._typeless]
            yield from self._reassigned(untyped, f"tl.cast({{}}, {spelled})")

    def _params(self, scalars: Sequence[Scalar]) -> list[str]:
        """The float params that may come as tensors."""
        return [each.name for each in float_params(*(scalar.value for scalar in scalars)) if each.name in self.names]

    def _from_the_device(self, scalars: Sequence[Scalar]) -> Iterator[str]:
        """Loads the params that came as tensors, and recomputes the arguments that depend on them, in float64."""
        variables: dict[Expr, Expr] = {each.value: each.variable for each in scalars if isinstance(each.value, Symbol)}
        exact = copy.copy(self)
        exact.kernel, exact.real = replace(self.kernel, real="float64"), "tl.float64"
        for each in sorted(scalars, key=lambda each: each.value not in variables):
            if params := self._params([each]):
                name = self.name(each.variable)
                test = " or ".join(self.text(variables[facts.present(param)]) for param in params)
                if each.value in variables:
                    value = f"tl.load({self.names[params[0]]}).to(tl.float64)"
                else:
                    value = exact.text(replace_nodes(each.value, variables))
                yield f"{name} = {value} if {test} else {name}"

    def _reassigned(self, scalars: Sequence[Scalar], form: str) -> Iterator[str]:
        """Lines that set each argument to `form` with its name in place of `{}`, several to a line."""
        names = [self.name(each.variable) for each in scalars]
        for line in textwrap.wrap(", ".join(names), (WIDTH - 48 - len(form)) // 2 + 12, break_long_words=False):
            few = line.rstrip(",")
            if "," in few:
                yield f"{few} = [{form.format('each')} for each in ({few})]"
            else:
                yield f"{few} = {form.format(few)}"

    def _block(self, body: Sequence[Statement]) -> list[str]:
        lines: list[str] = []
        rest = list(body)
        while rest:
            sums = [] if self.kernel.has_own_layouts else sums_at_once(rest)
            if len(sums) > 1 and (sums[0].var.axes or len(self.kernel.blocks) == 1):
                lines.append(self._sums(sums))
                del rest[: len(sums)]
            else:
                lines += self._statement(rest.pop(0))
        return lines or ["pass"]

    def _sums(self, sums: Sequence[TileReduce]) -> str:
        names = ", ".join(self.text(each.var) for each in sums)
        values = ", ".join(self.text(each.value) for each in sums)
        (axis,) = [at for at, index in enumerate(self.kernel.blocks) if index in sums[0].axes]
        along = f"{axis}, add_{len(sums)}" + ", keep_dims=True" * bool(sums[0].var.axes)
        return f"{names} = tl.reduce(({values}), {along})"

    def _statement(self, statement: Statement) -> Iterable[str]:
        self.frame = self._tile_with(
            statement.axes if isinstance(statement, Write) else getattr(statement, "var", ZERO).free
        )
        match statement:
            case Update(var, Apply(function="add", args=(old, value))) if old is var and (
                term := _masked_product(value)
            ):
                # One predicated multiply-add, where adding the product or 0 is three instructions.
                return [f"{self.name(var)} = {self.text(select(term[0], var + term[1], var))}"]
            case Update(var, Apply(function="add", args=(old, value))) if old is var:
                return [f"{self.name(var)} += {self._as_wide_as(var, value)}"]
            case Let(var, value) | Update(var, value):
                return [f"{self.name(var)} = {self._as_wide_as(var, value)}"]
            case Arange(var, index, start):
                return [f"{self.name(var)} = {self._lanes(var, index, start)}"]
            case Read(var, access):
                return [f"{self.name(var)} = {self._load(var, access)}"]
            case Write():
                return [self._store(statement)]
            case Declare(var, value):
                return [f"{self.name(var)} = {self._filled(var.axes, value, self._dtype(var))}"]
            case TileReduce():
                return [f"{self.name(statement.var)} = {self._collapse(statement)}"]
            case Scan(var, function, value, index, reverse):
                tile = self._shaped_like(var, value)
                along = f"{self.frame.index(index)}, {_COMBINERS[function]}" + ", reverse=True" * reverse
                return [f"{self.name(var)} = tl.associative_scan({tile}, {along})"]
            case Sort():
                return [self._sort(statement)]
            case Describe(var, Access(pointer, terms, _), blocks):
                return [
                    f"{self.name(var)} = {described(self.names[pointer.name], pointer.dtype, terms, blocks, self.text)}"
                ]
            case Fetch(var, descriptor, corner, axes):
                box = f"{self.text(descriptor)}.load({self._corner(corner)})"
                return [f"{self.name(var)} = {as_tile(box, axes, self.frame, self._block_of)}"]
            case Put(descriptor, corner, axes, value):
                name, self.frame = self.text(descriptor), self.tiles[-1]
                box = as_box(f"{self.text(value, ATOM)}.to({name}.dtype)", axes, self.frame, self._block_of)
                return [f"{name}.store({self._corner(corner)}, {box})"]
            case Series(var):
                return [f"{self.name(var)} = ()"]
            case Append(series, value):
                return [f"{self.name(series)} += ({self.text(value)},)"]
            case Barrier():
                return ["tl.debug_barrier()"]
            case Dot():
                return [f"{self.name(statement.var)} = {self._dot(statement)}"]
            case Loop():
                name, is_cast = (
                    self.name(statement.var),
                    statement.written_out and is_tested_alone(statement, self.kernel),
                )
                body = [*[f"{name} = tl.cast({name}, tl.int32)"] * is_cast, *self._block(statement.body)]
                return [f"for {name} in {self._range(statement)}:", *indent(body, 4)]
            case Branch(condition, then, otherwise):
                test = f"tl.max({self.text(condition, ATOM)}.to(tl.int32))" if condition.free else self.text(condition)
                return [
                    f"if {test}:",
                    *indent(self._block(then), 4),
                    *(["else:", *indent(self._block(otherwise), 4)] if otherwise else []),
                ]

    def _shaped_like(self, var: Var, value: Expr) -> str:
        return self.text(value) if value.free == var.axes else self._filled(var.axes, value, self._dtype(var))

    def _store(self, write: Write) -> str:
        pointer, value = write.access.pointer, self.text(write.value)
        if write.saturates:
            value = f"saturate({value}, {self.names[pointer.name]})"
        if pointer.dtype in FLOAT8S:
            value = f"{pointer.dtype}_bits(tl.cast({value}, {self.real}))"
        arguments = [self._address(write.access, write.axes), value]
        if write.access.scattered is not FALSE and not write.atomic and write.value.free:
            return self._in_order("store", write.access, *arguments)
        if write.access.mask is not TRUE:
            arguments.append(f"mask={self.text(write.access.mask)}")
        if write.atomic:
            return f'tl.atomic_add({", ".join(arguments)}, sem="relaxed")'
        return f"tl.store({', '.join(arguments)})"

    def _collapse(self, collapse: TileReduce) -> str:
        value, function = collapse.value, collapse.function
        whole = collapse.axes | value.free
        self.frame = self._tile_with(whole)
        text = self.text(value) if whole == value.free else self._filled(whole, value, self._dtype(collapse.var))
        positions = [at for at, index in enumerate(self.frame) if index in collapse.axes]
        # tl.max and tl.min drop NaN.
        builtin = "sum" if function == "add" else function if value.type == Type.INT and function != "mul" else None
        combiner = _COMBINERS[function]
        for axis in reversed(positions) if collapse.var.axes else [None]:
            keep = "" if axis is None or self.kernel.has_own_layouts else ", keep_dims=True"
            along = "" if axis is None else f", {axis}"
            text = f"tl.{builtin}({text}{along}{keep})" if builtin else f"tl.reduce({text}, {axis}, {combiner}{keep})"
        return text

    def _corner(self, corner: Expr) -> str:
        """A box's coordinates, which a descriptor takes in 32 bits."""
        is_narrow = not self.kernel.is_late and not any(map(is_wide, corner.children))
        return listed(corner.children, self.text if is_narrow else lambda at: f"tl.cast({self.text(at)}, tl.int32)")

    def _sort(self, sort: Sort) -> str:
        key, position = self._shaped_like(sort.var, sort.key), self._shaped_like(sort.positions, sort.position)
        arguments = [key, position, self.text(sort.real), self.text(sort.places)]
        return f"{self.name(sort.var)}, {self.name(sort.positions)} = sort_pairs({', '.join(arguments)})"

    def _dot(self, dot: Dot) -> str:
        types = self.kernel.factors
        assert types
        if dot.left in self.fetched and dot.onto is not None:
            # Float8 tensor cores add with too few bits for a whole sum, so each turn's total is added in float32.
            is_float8 = any(each.dtype in FLOAT8S for each in self.kernel.parameters)
            option = f", max_num_imprecise_acc={self._block_of(dot.left_axes[1])}" * is_float8
            return f"tl.dot({', '.join(map(self.text, (dot.left, dot.right, dot.onto)))}{option})"
        dtype = self._factor_type(types.dtype)
        onto = [] if dot.onto is None else [self.text(dot.onto)]
        left = self._factor(dot.left, dot.left_axes, dtype)
        right = self._factor(dot.right, dot.right_axes, dtype)
        arguments = [left, right, *onto]
        # Six products of bfloat16 pieces keep float32's accuracy.
        precision = '"tf32"' if types.tf32 else '"bf16x6"'
        if types.tf32 is None:
            precision = f'"tf32" if {self.name(TF32)} else {precision}'
        if types.dtype not in HALVES:
            arguments.append(f"input_precision={precision}")
        if self.kernel.real != "float32":
            arguments.append(f"out_dtype={self.real}")
        return self._finished(f"tl.dot({', '.join(arguments)})", dot)

    def _finished(self, text: str, dot: Dot) -> str:
        """Wraps a product whose left factor is made in registers, unless its loop waits for another product first."""
        assert self.kernel.factors
        dtype, tf32 = self.kernel.factors.dtype, self.kernel.factors.tf32
        if dot not in run_into_the_next_turn(self.kernel) or dtype == "float64" or (dtype, tf32) == ("float32", False):
            return text
        if dot.left not in self.as_read:
            return f"finished({text})"
        return text if dtype else f"finished({text}, {self.text(dot.left)}.dtype != {self.name(FLOAT)})"

    def _factor_type(self, dtype: str | None) -> str:
        """Where it can be, the type is taken from a pointer, so that float16 and bfloat16 share the kernel's text."""
        if dtype is None:
            return self.name(FLOAT)
        pointers = (p for p in self.kernel.parameters if p.dtype == dtype and not isinstance(p, Scalar))
        pointer = next((self.names[p.name] for p in pointers), None)
        if not pointer or (dtype in HALVES and self.kernel.is_late):
            return f"tl.{dtype}"
        return f"{pointer}.dtype.element_ty"

    def _factor(self, value: Expr, axes: tuple[Index, ...], spelled_type: str) -> str:
        """One side of `tl.dot`, with these axes and in the factors' type."""
        assert self.kernel.factors
        dtype = self.kernel.factors.dtype
        may_be_double = self.kernel.has_own_layouts and dtype in ("float64", None)
        is_ready = (value in self.as_read and dtype is not None) or dtype == "float32"
        self.frame = self._tile_with(axes)
        if value.free == set(axes):
            text = self.text(value, 0 if is_ready or may_be_double else ATOM)
        else:
            text = f"({self._filled(frozenset(axes), value, self.real)})"
        text = self._unmoved(text, value)
        if may_be_double:
            text = f"as_factor({text}, {'tl.float64' if dtype else spelled_type})"
        elif not is_ready:
            text = f"{text}.to({spelled_type})"
        return text if tuple(self.frame) == axes else f"tl.trans({text})"

    def _unmoved(self, text: str, factor: Expr) -> str:
        """Wraps a factor that has conditions in `unmoved`, without which Triton's compiler fails on it.

        In a chain of 16-bit products, only a condition that was read from memory needs that.
        """
        assert self.kernel.factors
        tests, dtype = [*tests_of(factor, self.kernel)], self.kernel.factors.dtype
        is_chain = any(isinstance(each, Dot) and each.onto is None for each in statements(self.kernel.body))
        if any(isinstance(each, Read) or not is_chain for each in tests) or (tests and dtype not in (*HALVES, None)):
            return f"unmoved({text})"
        return f"unmoved({text}, {self.name(FLOAT)}.primitive_bitwidth > 16)" if tests and dtype is None else text

    def _range(self, loop: Loop) -> str:
        if loop.written_out:
            return f"tl.static_range({self.text(loop.stop)})"
        stop = f"tl.max({self.text(loop.stop)})" if loop.stop.free else self.text(loop.stop)
        bounds = [self.text(loop.start), stop, *([] if loop.step is ONE else [self.text(loop.step)])]
        if loop.overlaps:
            return f"tl.range({', '.join(bounds)}, flatten=True)"
        is_innermost = not any(isinstance(each, Loop) for each in statements(loop.body))
        if not is_one(self.kernel.stages) and is_innermost and not self.kernel.factors:
            return f"tl.range({', '.join(bounds)}, num_stages={self.text(lift(self.kernel.stages))})"
        return f"range({', '.join(bounds)})"
