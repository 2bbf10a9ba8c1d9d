"""Per-thread code as CUDA."""

import math

import numpy as np

from codegen.backends.c_like import PRODUCT, SUM, CLikePrinter, non_finite
from codegen.backends.cuda.channels import ChannelPrinter
from codegen.backends.cuda.rings import RingPrinter
from codegen.backends.cuda.spellings import C_TYPES, COMBINERS, EAGER_FORMS, FORMS, INTEGER_FORMS, MATH, boolean
from codegen.backends.source import KernelSource
from codegen.backends.spelling import WIDTH, Form, call, filled, indent
from codegen.ir.dtypes import HALVES, ITEM_SIZES
from codegen.ir.nodes import ONE, TRUE, ZERO, Apply, Const, Expr, Type, args_of
from codegen.ir.ranges import interval
from codegen.schedule.late import is_late
from codegen.schedule.tilings.placement import warp_grid
from codegen.schedule.tilings.products import STATIC_SHARED_BYTES
from codegen.threads import to_threads
from codegen.threads.code import Channelled, Define, Exchange, For, If, Instruction, Move, Pipelined, Share
from codegen.threads.layout import Counter
from codegen.tiles.integers import widen
from codegen.tiles.kernel import (
    FLOAT,
    INDEX,
    REAL,
    VECTOR,
    Barrier,
    Kernel,
    Pointer,
    Scalar,
    Series,
    Var,
    Write,
    statements,
)

_TEMPLATE_ARGUMENTS = {FLOAT: "Float", VECTOR: "VECTOR", INDEX: "Index", REAL: "real"}


def _draws_a_branch(operand: Expr) -> bool:
    """Whether the compiler would branch around this operand of `?:`, `&&` or `||`. The warp would then diverge."""
    if not isinstance(operand, Apply) or operand.function == "element":
        return False
    is_cheap = operand.args[-1].type != Type.FLOAT or operand.function in ("add", "sub", "mul", "neg", "select")
    return not is_cheap or any(map(_draws_a_branch, operand.args))


class CudaPrinter(CLikePrinter):
    forms = FORMS

    def __init__(self, kernel: Kernel, reserved: frozenset[str]) -> None:
        super().__init__(kernel, reserved)
        self.code = to_threads(kernel)
        self.real = C_TYPES[kernel.real or "wide"]
        halves = {each.dtype for each in kernel.parameters if each.dtype in HALVES}
        self.half = halves.pop() if len(halves) == 1 and not kernel.is_late else None
        self.channel = ChannelPrinter(self, self._element_type) if kernel.has_boxes else None
        self.rings = RingPrinter(self, self.code, self._element_type) if self.code.shared_bytes else None
        self.names |= _TEMPLATE_ARGUMENTS.items()

    def source(self) -> KernelSource:
        kernel, code = self.kernel, self.code
        passed = [each for each in kernel.parameters if isinstance(each, Pointer) or not each.constant]
        parameters = [self._parameter(each) for each in passed]
        if kernel.real is None:  # floats arrive as doubles, whatever the type of the arithmetic
            for each in passed:
                if isinstance(each, Scalar) and each.variable.type == Type.FLOAT:
                    self.names[each.variable] = f"real({self.name(each.variable)})"
        body = self.block(code.body)
        # To fit one more program, the compiler would spill a product's sums, or compute a series again.
        has_series = any(isinstance(each, Series) for each in statements(kernel.body))
        bounds = f"{code.threads}, {code.resident}" if kernel.factors or has_series else code.threads
        lines = [
            *(f"// {line}" for line in kernel.comment),
            *self._template(),
            f"__global__ void __launch_bounds__({bounds}) {kernel.name}(",
            *indent(filled([*(f"{each}," for each in parameters[:-1]), f"{parameters[-1]}) {{"], WIDTH - 4), 4),
            *indent([*self._prologue(), *body], 2),
            "}",
        ]
        given = needed if (needed := self._shared_bytes()) > STATIC_SHARED_BYTES else 0
        return KernelSource(kernel, kernel.name, "\n".join(lines), code.threads, template=self.half, given_bytes=given)

    def _template(self) -> list[str]:
        if self.kernel.is_late:
            return ["template <typename Float, int VECTOR, typename Index, typename real>"]
        return ["template <typename Half>"] if self.half else []

    def _prologue(self) -> list[str]:
        """Declares what the body uses. That has to be printed first, since only then are its variables named."""
        lines = [
            f"const {self._type(var)} {self.name(var)} = {builtin};"
            for var, builtin in ((self.kernel.program, "blockIdx.x"), (self.code.thread, "threadIdx.x"))
            if var in self.names
        ]
        if self.code.shared_bytes:
            lines.append(f"unsigned char* const shared = shared_memory<{self._shared_bytes()}>();")
        tallied = [each for each in statements(self.kernel.body) if isinstance(each, Write) and each.tallied]
        return [*lines, *reversed(dict.fromkeys(map(self._tally, tallied)))]

    def _tally(self, write: Write) -> str:
        """Declares the bins in shared memory. Counts take an int: no program overflows it, and its atomics are fast."""
        pointer = write.access.pointer
        kind = self._element_type(pointer.dtype)
        own = "int" if pointer.type == Type.INT and interval(write.value).within(-1, 1) else kind
        return f"Tally<{own}, {kind}> tally({self.names[pointer.name]});"

    def _shared_bytes(self) -> int:
        """The shared memory for the factors of products.

        Large rings would leave too little static memory for the rest of the kernel. They ask for more than its limit,
        and so get dynamic memory.
        """
        kernel, rings = self.kernel, self.code.shared_bytes
        if self.channel:
            return self.channel.shared_bytes
        if not (kernel.matrices and kernel.factors) or kernel.is_late:
            return rings if rings <= STATIC_SHARED_BYTES // 2 else max(rings, STATIC_SHARED_BYTES + 1)
        m, n, k = (kernel.blocks[axis] for axis in (*kernel.matrices.result, kernel.matrices.left[1]))
        return int((m + n) * k * kernel.stages * ITEM_SIZES[str(kernel.factors.dtype)])

    def literal(self, node: Const, parent: Form | None) -> str:
        if not isinstance(node.value, float):
            if node.value in (-(2**63), -(2**31)):
                return f"({self.literal(Const(node.value + 1), parent)} - 1)"
            return str(node.value).lower() + "LL" * (abs(node.value) >= 2**31)
        with np.errstate(over="ignore"):
            value = np.float32(node.value) if self.real == "float" else node.value
        if not math.isfinite(value):
            return non_finite(value) if self.real == "float" else f"{self.real}({non_finite(value)})"
        if self.real == "float":
            return f"{value!s}f"
        return str(value) if self.real == "double" else f"{self.real}({value})"

    def form(self, node: Apply) -> Form:
        if node.function in EAGER_FORMS and any(map(_draws_a_branch, node.args[1:])):
            return EAGER_FORMS[node.function]
        if node.args[-1].type != Type.FLOAT and node.function in INTEGER_FORMS:
            return INTEGER_FORMS[node.function]
        if node.function in MATH:
            name, arity = MATH[node.function]
            return call(name + "f" * (self.real == "float"), arity)
        return super().form(node)

    def _element_type(self, dtype: str | None) -> str:
        if dtype == self.half:
            return "Half"
        return self.real if dtype == "wide" else C_TYPES[str(dtype)]

    def _parameter(self, parameter: Pointer | Scalar) -> str:
        if isinstance(parameter, Scalar):
            qualifier = "READ_IN_PLACE " * (parameter.dtype == "axes")
            return f"{qualifier}{C_TYPES[parameter.dtype]} {self.name(parameter.variable)}"
        if parameter.dtype is None:
            return f"Data<{'Float' if parameter.is_float else 'void'}> {self.names[parameter.name]}"
        qualifier, restrict = "" if parameter.written else "const ", "" if parameter.shared else " __restrict__"
        return f"{qualifier}{self._element_type(parameter.dtype)}*{restrict} {self.names[parameter.name]}"

    def _type(self, var: Var) -> str:
        whole = "Index" if self.kernel.is_late and not isinstance(var, Counter) else "int"
        return {Type.FLOAT: self.real, Type.BOOL: "bool"}.get(var.type, "long long" if var.wide else whole)

    def declaration(self, define: Define) -> str:
        kind, start = self._type(define.var), ""
        if define.value is not None:
            start = " = {}" if define.shape else f" = {self.text(define.value)}"
            if args_of(define.value, "divisor"):
                kind = f"Divisor<{kind}>"
        shape = "".join(f"[{size}]" for size in define.shape)
        return f"{'const ' * define.constant}{kind} {self.name(define.var)}{shape}{start}"

    def instruction(self, instruction: Instruction) -> list[str]:
        if self.channel and isinstance(instruction, Channelled):
            return self.channel.lines(instruction)
        if self.rings and (lines := self.rings.lines(instruction)):
            return lines
        match instruction:
            case Share(sums, along_n):
                return [f"tiles.share({self.name(sums)}, {boolean(along_n)});"]
            case Pipelined():
                return self._pipelined(instruction)
            case If(condition, then) if condition is TRUE:
                return ["{", *indent(self.block(then), 2), "}"]
            case Barrier():
                return ["__syncthreads();"]
            case Move(kind="copy"):
                return [self._copy(instruction)]
            case Move():
                return [self._load(instruction) if instruction.kind in ("load", "take") else self._store(instruction)]
            case Exchange(target, function, value, bits) if is_late(bits):
                combine = f"across_some_threads<{COMBINERS[function]}, {self.code.threads}>"
                return [f"{self.text(target)} = {combine}({self.text(value)}, {self.text(bits)});"]
            case Exchange(target, function, value, bits):
                combine = f"across_threads<{COMBINERS[function]}, {bits}, {self.code.threads}>"
                return [f"{self.text(target)} = {combine}({self.text(value)});"]
            case For(unroll=int(unroll)):
                return [f"#pragma unroll {unroll or ''}".rstrip(), *super().instruction(instruction)]
        return super().instruction(instruction)

    def _pipelined(self, pipelined: Pipelined) -> list[str]:
        """The loop runs on until the last stage is drained."""
        kernel, matrices, loop = self.kernel, self.kernel.matrices, pipelined.loop
        assert matrices and kernel.factors
        (m, n), k = (kernel.blocks[axis] for axis in matrices.result), kernel.blocks[matrices.left[1]]
        along_k = [boolean(axis in matrices.unit_axes) for axis in (matrices.left[1], matrices.right[0])]
        kind = "Operand<Float>" if kernel.factors.dtype is None else self._element_type(kernel.factors.dtype)
        stages = f"{kernel.stages * 4} / sizeof({kind})" if kernel.is_late else kernel.stages
        warps = warp_grid(m, n, kernel.warps, kernel.factors.dtype)
        shape = ", ".join(map(str, [kind, m, n, k, *along_k, *warps, stages, boolean(pipelined.has_stores)]))
        name, step, sums = self.name(loop.var), self.text(loop.step), self.name(pipelined.sums)
        end = f"{self.text(loop.stop, SUM)} + {self.text(loop.step, PRODUCT)} * tiles.ahead"
        last = f"tiles.end({sums});"
        if kind == "float" and kernel.factors.tf32 is True:
            product = f"multiply_in_tf32<{warps[0]}, {warps[1]}>({sums}, tiles.full().left, tiles.full().right)"
            last = f"if (tiles.turn()) {product};"
        turn = [f"tiles.begin({sums});", *self.instruction(If(loop.var < loop.stop, loop.body)), last]
        head = f"for ({self._type(loop.var)} {name} = {self.text(loop.start)}; {name} < {end}; {name} += {step}) {{"
        return [f"Pipeline<{shape}> tiles;", head, *indent(turn, 2), "}", f"tiles.finish({sums});"]

    def _address(self, move: Move) -> str:
        if move.kind in ("take", "put"):
            return f"&{self.text(move.offset)}"
        offset = "" if move.offset is ZERO else f" + {self.text(move.offset, SUM + 1)}"
        return self.names[move.pointer.name] + offset

    def _masked_address(self, move: Move) -> str:
        return self._address(move) + ("" if move.mask is TRUE else f", {self.text(move.mask)}")

    def _copy(self, move: Move) -> str:
        """From global to shared memory."""
        function = "copy_async" if move.pointer.dtype and not self.kernel.is_late else "copy_factor"
        place = self.text(move.register)
        return f"{function}<{self.text(move.width)}>({place}, {self._masked_address(move)});"

    def _load(self, move: Move) -> str:
        pointer, register = move.pointer, self.text(move.register)
        if pointer.dtype in HALVES and self.real == "float" and not self.kernel.is_late:
            function = "load_halves"
        elif pointer.dtype:
            function = "load"
        else:
            function = "load_data" if pointer.type == Type.FLOAT else "load_integers"
        return f"{function}<{self.text(move.width)}>(&{register}, {self._masked_address(move)});"

    def _store(self, move: Move) -> str:
        pointer, offset = move.pointer, self.text(move.offset)
        saturates = pointer.type == Type.INT and pointer.dtype != "int64"
        value = self.text(widen(move.register) if saturates else move.register)
        if self.kernel.is_late and move.kind == "store" and pointer.type == Type.FLOAT:
            # Outside the branch, neighbours can share the work on their addresses.
            mask = "" if move.mask is TRUE else f", {self.text(move.mask)}"
            if move.width is ONE:
                return f"store_one({self._address(move)}, {value}{mask});"
            return f"store_data<{self.text(move.width)}>({self._address(move)}, &{value}{mask});"
        if move.kind == "prefetch":
            text = f"prefetch({self._address(move)})"
        elif move.kind == "tally":
            text = f"tally.add({offset}, {value})"
        elif move.kind == "add":
            text = f"add_atomically({self._address(move)}, {value})"
        elif move.width is not ONE:
            function = "store" if pointer.dtype else "store_data" if pointer.type == Type.FLOAT else "store_integers"
            text = f"{function}<{self.text(move.width)}>({self._address(move)}, &{self.text(move.register)})"
        elif pointer.dtype is None:
            text = f"store_{'one' if pointer.type == Type.FLOAT else 'integer'}({self._address(move)}, {value})"
        else:
            kind = self._element_type(pointer.dtype)
            is_same = kind in (self.real, "long long", "bool")
            text = f"{self.names[pointer.name]}[{offset}] = {value if is_same else f'convert<{kind}>({value})'}"
        return f"{text};" if move.mask is TRUE else f"if ({self.text(move.mask)}) {text};"
