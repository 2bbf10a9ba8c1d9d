"""What each target can do. The rest of the compiler asks this table, and never a target's name."""

from dataclasses import dataclass, replace

from codegen.errors import CallError
from codegen.ir.dtypes import ALL_FLOATS, DTYPES, FLOATS
from codegen.schedule.variant import Variant


class UnsupportedError(CallError):
    """A legal call that this target cannot express, though another can."""


@dataclass(frozen=True)
class Target:
    places_threads: bool = True  # this compiler does, rather than the target's own
    most_warps: int = 32
    has_products: bool = True  # on tensor cores
    has_tallies: bool = False  # atomics on shared memory
    has_vectors: bool = True  # one access can move several elements
    has_registers_to_spare: bool = True  # for column sums, and for the next turns of a loop
    takes_inverses: bool = False  # the host inverts each size that positions are divided by
    integers_wrap: bool = True  # else its compiler takes it that a signed one never overflows
    compiles_at_the_call: bool = False  # also in a generated file, so constants and blocks can be compiled in
    is_interpreted: bool = False  # on the CPU, and so far slower there than compiled code
    dtypes: tuple[str, ...] = DTYPES
    is_shader: bool = False  # it is built only when asked for, is never tuned, and runs on host arrays

    def restrict(self, variant: Variant) -> Variant:
        """The variant without the assumptions that this target has no use for."""
        if not self.has_vectors:
            variant = replace(variant, lanes=1, multiples={}, aligned=frozenset())
        if variant.is_late and not self.compiles_at_the_call:
            variant = replace(variant, alternatives=False)
        variant = replace(variant, free_layouts=False) if self.places_threads and variant.free_layouts else variant
        variant = replace(variant, tallies=True) if self.has_tallies and variant.real else variant
        return variant if self.has_products else replace(variant, tensor_cores=False)


_TRITON = Target(places_threads=False, compiles_at_the_call=True, is_interpreted=True)

# Within WebGPU's default limits, and without its optional features.
_SHADER = Target(
    most_warps=8,
    has_products=False,
    has_vectors=False,
    has_registers_to_spare=False,
    dtypes=tuple(dtype for dtype in DTYPES if dtype not in ALL_FLOATS or dtype == "float32"),
    is_shader=True,
)

TARGETS = {
    "triton": _TRITON,
    "cuda": Target(has_tallies=True, takes_inverses=True, integers_wrap=False),
    "wgsl": _SHADER,
    "glsl": _SHADER,
}
DEFAULT_TARGETS = tuple(name for name, target in TARGETS.items() if not target.is_shader)


def require_dtypes(target: str, variant: Variant) -> None:
    known = TARGETS[target].dtypes
    for name, dtype in variant.dtypes.items():
        if dtype is not None and dtype not in known:
            floats = " or ".join(each for each in known if each in FLOATS)
            raise UnsupportedError(f"{name} is {dtype}, but the floats of the {target} target must be {floats}")
