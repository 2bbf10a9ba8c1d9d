"""Per-thread code as a compute shader."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from codegen.backends.c_like import CLikePrinter, non_finite
from codegen.backends.shaders.dialects import Dialect
from codegen.backends.shaders.helpers import HELPERS, across_threads, atomic_add
from codegen.backends.shaders.interface import PROGRAMS, ShaderSource, Uniform, bindings_of, offset_of, stored_as
from codegen.backends.shaders.spellings import FORMS, INTEGER_FORMS, NAN_TESTS
from codegen.backends.shaders.unrolling import unrolled
from codegen.backends.shaders.words import Place, Words, is_pair
from codegen.backends.spelling import Form, indent
from codegen.ir.dtypes import ITEM_SIZES, type_of
from codegen.ir.nodes import ZERO, Apply, Const, Expr, Type
from codegen.ir.ranges import Interval
from codegen.threads import to_threads
from codegen.threads.code import Assign, Define, Exchange, For, Instruction
from codegen.tiles.kernel import Kernel, Read, Scalar, Var, Write, statements

_OWN_NAMES = ("args", "Args", "main", "zero", "programs", *(f"Buffer{binding}" for binding in range(10)))


def _dtype(value: Expr) -> str:
    return {Type.FLOAT: "float32", Type.BOOL: "bool"}.get(value.type, "int64" if is_pair(value) else "int32")


def _variable(name: str, dtype: str) -> Var:
    return Var(name, type_of(dtype), Interval(0, 0), wide=dtype == "int64")


class ShaderPrinter(CLikePrinter):
    increment = "{}++"
    one_line = "{} {{ {} }}"

    def __init__(self, kernel: Kernel, dialect: Dialect) -> None:
        super().__init__(kernel, dialect.keywords.union(HELPERS.names, _OWN_NAMES), dialect.reserved_start)
        self.dialect, self.real = dialect, dialect.types["float32"]
        self.code = to_threads(kernel)
        self.forms = {**FORMS, **dialect.forms, "int": FORMS["int"]}
        self.integer_forms = {**INTEGER_FORMS, "int": dialect.forms["int"]}
        moves = [each for each in statements(kernel.body) if isinstance(each, Read | Write)]
        used = {each.access.pointer for each in moves}
        pointers = [each for each in kernel.parameters if not isinstance(each, Scalar) and each in used]
        self.scalars = [each for each in kernel.parameters if isinstance(each, Scalar)]
        atomic = [each.access.pointer.name for each in moves if isinstance(each, Write) and each.atomic]
        self.bindings = bindings_of(pointers, atomic)
        self.places: dict[str, Place] = {}
        self.adders: dict[Expr, str] = {}  # the function that adds to each atomic buffer
        for binding in self.bindings:
            first, *others = binding.tensors
            buffer = _variable(f"{first}.{'and_others' if others else 'data'}", binding.element)
            self.places |= {name: Place(buffer, _variable(f"{name}.offset", "int32")) for name in binding.tensors}
            if binding.atomic:
                self.adders[buffer] = self.namer.name(f"add_to_{first}")

    def source(self) -> ShaderSource:
        kernel, dialect = self.kernel, self.dialect
        arguments = {each.variable: each.value for each in self.scalars}
        arguments |= {place.offset: offset_of(name) for name, place in self.places.items()}
        uniforms = [Uniform(self.name(var), stored_as(_dtype(var)), value) for var, value in arguments.items()]
        uniforms.sort(key=lambda each: -ITEM_SIZES[each.dtype])
        uniforms += [Uniform("programs", "int32", PROGRAMS), Uniform("zero", "int32", ZERO)]
        body = self.block(unrolled(Words(self.places).block(self.code.body)))
        body = [*self._prologue(arguments), *body]
        main = "\n".join([dialect.main.format(threads=self.code.threads), *indent(body, 2), "}"])
        members = "\n".join(dialect.member.format(name=each.name, type=dialect.types[each.dtype]) for each in uniforms)
        parts = [
            dialect.version,
            "\n".join([dialect.uniforms.format(members=members), *self._storage()]),
            dialect.translate(HELPERS.needed_by(main)),
            *self._atomic_adds(),
            "".join(f"// {line}\n" for line in kernel.comment) + main,
        ]
        text = "\n\n".join(filter(None, parts)) + "\n"
        return ShaderSource(kernel, kernel.name, text, self.code.threads, bindings=self.bindings, uniforms=(*uniforms,))

    def _prologue(self, arguments: Iterable[Var]) -> Iterator[str]:
        """Ends a spare workgroup, and gives each uniform a local name."""
        yield self._constant(self.kernel.program, self.dialect.program)
        yield f"if ({self.name(self.kernel.program)} >= args.programs) {{ return; }}"
        if self.code.thread in self.names:
            yield self._constant(self.code.thread, self.dialect.thread)
        for var in arguments:
            uniform = f"args.{self.name(var)}"
            yield self._constant(var, f"{uniform} != 0" if var.type == Type.BOOL else uniform)

    def _constant(self, var: Var, text: str) -> str:
        return f"{self.declaration(Define(var))} = {text};"

    def _storage(self) -> Iterator[str]:
        for number, binding in enumerate(self.bindings, 1):
            template = self.dialect.atomic_storage if binding.atomic else self.dialect.storage[binding.written]
            name = self.name(self.places[binding.tensors[0]].buffer)
            yield template.format(binding=number, name=name, type=self.dialect.types[binding.element])

    def _atomic_adds(self) -> Iterator[str]:
        for buffer, name in self.adders.items():
            yield self.dialect.translate(atomic_add(name, self.text(buffer), _dtype(buffer)))

    def literal(self, node: Const, parent: Form | None) -> str:
        if not isinstance(node.value, float):
            return "(-2147483647 - 1)" if node.value == -(2**31) else str(node.value).lower()
        with np.errstate(over="ignore"):
            value = np.float32(node.value)
        if math.isfinite(value):
            # The largest float's usual digits lie above it, and browsers refuse those.
            return f"{value!s}f".replace("3.4028235e+38", "3.4028234e+38")
        return non_finite(value)

    def form(self, node: Apply) -> Form:
        if node.args[-1].type != Type.FLOAT and node.function in self.integer_forms:
            return self.integer_forms[node.function]
        if node.function in NAN_TESTS and node.args[0] is node.args[1] and node.args[0].type == Type.FLOAT:
            return NAN_TESTS[node.function]
        return super().form(node)

    def declaration(self, define: Define) -> str:
        dialect = self.dialect
        template = dialect.array if define.shape else dialect.constant if define.constant else dialect.variable
        kind, size = dialect.types[_dtype(define.var)], math.prod(define.shape)
        start = "" if define.value is None else f" = {self.text(define.value)}"
        return template.format(name=self.name(define.var), type=kind, size=size) + start

    def instruction(self, instruction: Instruction) -> list[str]:
        match instruction:
            case Assign(Apply(args=(buffer, at)), Apply(args=(_, term))) if buffer in self.adders:
                return [f"{self.adders[buffer]}({self.text(at)}, {self.text(term)});"]
            case Exchange(target, function, value, bits):
                arguments = f"{self.text(value)}, {self.name(self.code.thread)}, {bits}"
                return [f"{self.text(target)} = {across_threads(function, _dtype(target))}({arguments});"]
        return super().instruction(instruction)

    def loop_head(self, loop: For) -> str:
        if not loop.var.wide:
            return super().loop_head(loop)
        name, start = self.name(loop.var), self.declaration(Define(loop.var, (), loop.start, constant=False))
        stop, step = self.text(loop.stop), self.text(loop.step)
        return f"for ({start}; wide_lt({name}, {stop}); {name} = wide_add({name}, {step}))"
