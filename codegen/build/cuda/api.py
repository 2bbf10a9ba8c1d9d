"""The C API of a spec: the fields of its two structs, under names that C and C++ accept."""

import re
from dataclasses import dataclass

from codegen.backends.cuda import RESERVED
from codegen.backends.names import Namer
from codegen.build.cuda.text import braces, literal
from codegen.host.call import default_of
from codegen.host.declarations import axis_label
from codegen.ir.dtypes import DTYPES
from codegen.ir.nodes import Type
from codegen.ir.op import Op, Tensor
from codegen.ir.spec import Param, Spec

MOST_AXES = 16
STATUSES = ("CODEGEN_OK", "CODEGEN_BAD_CALL", "CODEGEN_LAUNCH_FAILED")
DTYPE_CODES = {dtype: f"CODEGEN_{dtype.upper()}" for dtype in DTYPES}
_C_ONLY = ("restrict", "typeof", "typeof_unqual", "complex", "imaginary", "noreturn", "I")
_TYPES = ("codegen_tensor", "codegen_dtype", "codegen_status", "size_t", "int64_t", "INT64_MIN", "NULL")
TAKEN = frozenset([*RESERVED, *_C_ONLY, *_TYPES, *STATUSES, *DTYPE_CODES.values(), "CODEGEN_UNSET", "CODEGEN_MAX_RANK"])


@dataclass(frozen=True)
class Field:
    """A pointer to a tensor, in the call's struct."""

    name: str
    role: str  # input, output, upstream or gradient
    about: str

    @property
    def written(self) -> bool:
        return self.role in ("output", "gradient")


def form(op: Op, tensor: Tensor) -> str:
    return f"[{', '.join(axis_label(op, extent) for extent in tensor.shape)}]"


class Api:
    def __init__(self, spec: Spec) -> None:
        self.spec, self.prefix = spec, spec.name
        self.ops = [spec.op(choices) for choices in spec.combinations()]
        self.has_backward = any(op.differentiable for op in self.ops)

        taken = TAKEN | {f"{self.prefix}_params", f"CODEGEN_{self.prefix.upper()}_H"}
        own = ("params", "saved", "saved_bytes", "workspace", "workspace_bytes")
        tensor_names, param_names, option_names = Namer(taken | set(own)), Namer(taken), Namer(taken)
        self.fields = {
            name: Field(tensor_names.name(name), role, " or ".join(forms) + note)
            for name, (role, forms, note) in self._tensors().items()
        }
        self.params = {param.name: param_names.name(param.name) for param in spec.params}
        # All choices share one numbering, so that one can be the default of another.
        options = dict.fromkeys(option for param in spec.params for option in param.options)
        words = {option: re.sub(r"[^A-Za-z0-9]+", "_", f"{self.prefix}_{option}").upper() for option in options}
        self.options = {option: option_names.name(word) for option, word in words.items()}

    def _tensors(self) -> dict[str, tuple[str, dict[str, None], str]]:
        """For each field: its role, its types under all choices, and a note for its comment."""
        found: dict[str, tuple[str, dict[str, None], str]] = {}

        def add(name: str, role: str, op: Op, tensor: Tensor, note: str = "", dtype: str = "") -> None:
            found.setdefault(name, (role, {}, note))[1][(dtype or tensor.dtype) + form(op, tensor)] = None

        for op in self.ops:
            overwritten = {source: f"; overwritten with {name}" for name, source in op.inplace.items()}
            for tensor in op.inputs:
                optional = "" if tensor.default is None else f"; NULL reads as {tensor.default}"
                add(tensor.name, "input", op, tensor, optional + overwritten.get(tensor.name, ""))
            for tensor in (each for each in op.outputs if each.name not in op.inplace):
                add(tensor.name, "output", op, tensor)
            floats = [tensor for tensor in op.outputs if tensor.type == Type.FLOAT and op.differentiable]
            for tensor in floats:
                add(f"d_{tensor.name}", "upstream", op, tensor, "; NULL reads as 0" * (len(floats) > 1))
            for name in op.differentiable:
                add(f"d_{name}", "gradient", op, op.tensors[name], "; NULL if it is not wanted", f"dtype({name})")
        return found

    def declaration(self, param: Param) -> str:
        length = "" if param.length is None else f"[{param.length}]"
        return f"{'double' if param.kind == 'float' else 'int64_t'} {self.params[param.name]}{length};"

    def allowed(self, param: Param) -> list[str]:
        """The values that a bool or a choice may have. Empty for a number."""
        return ["0", "1"] if param.kind == "bool" else [self.options[option] for option in param.options]

    def about(self, param: Param) -> str:
        values = " or ".join(self.allowed(param))
        if param.default_from:
            default = f"by default as {self.params[param.default_from]}"
        else:
            default = "must be set" if default_of(param) is None else f"by default {self.default(param)}"
        return f"{values}; {default}" if values else default

    def default(self, param: Param) -> str:
        value = None if param.default_from else default_of(param)
        if param.length is not None:
            each = value if isinstance(value, tuple) else (value,) * param.length
            return braces("CODEGEN_UNSET" if item is None else item for item in each)
        if isinstance(value, str):
            return self.options[value]
        if isinstance(value, int | float):
            return literal(float(value) if param.kind == "float" else int(value))
        return "double(CODEGEN_UNSET)" if param.kind == "float" else "CODEGEN_UNSET"
