"""A spec file as data: what holds for all of its choices, and the way to each choice's op."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from codegen.errors import Location, SpecError
from codegen.ir.nodes import Expr
from codegen.ir.op import Op

MAX_COMBINATIONS = 128

Setting: TypeAlias = bool | int | float | str | tuple[int, ...]
Choices: TypeAlias = Mapping[str, str | bool]
Blocks: TypeAlias = Mapping[str, tuple[int, ...]]  # by size name, index name, `warps` or `stages`; the default first


@dataclass(frozen=True)
class Param:
    """An int or float param is the symbol `name`; a list of ints is the symbols `name[0]`, `name[1]`, ..."""

    name: str
    kind: str  # int, float, bool or choice
    length: int | None = None  # 2 for int[2]
    options: tuple[str, ...] = ()
    default: Setting | None = None
    default_from: str | None = None  # the earlier param whose value is the default


@dataclass(frozen=True)
class Draw:
    kind: str  # normal, uniform, choice or integers
    args: tuple[Expr, ...]  # host expressions


@dataclass(frozen=True)
class Workload:
    """An entry of `tests` or `workloads`."""

    name: str
    sizes: Mapping[str, int | tuple[int, ...]] = field(default_factory=dict)  # a tuple for a group
    params: Mapping[str, Setting] = field(default_factory=dict)
    dtype: str | None = None
    layout: str | None = None
    strides: Mapping[str, tuple[int, ...]] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Source:
    """A spec's text and that of the specs it uses, from which it can be made again with no file."""

    path: str
    text: str
    uses: "Mapping[str, Source]"


@dataclass(frozen=True, eq=False)
class Spec:
    name: str
    path: Path
    source: Source = field(repr=False)
    doc: str
    params: tuple[Param, ...]
    # What selects an op, the default first: each choice and bool param, and "float", "int" or "bool" per `any` input.
    choices: Mapping[str, tuple[str | bool, ...]]
    op: Callable[[Choices], Op]  # gives the same object for the same choices; one left out takes its default
    differentiable: tuple[str, ...]  # the inputs that have a gradient under some choice
    formula: str  # the text of `forward`
    fingerprint: str  # changes when the ops do, and not with docs, comments, tests or workloads
    tuned_as: str  # an earlier fingerprint whose tuned results still apply, or else the same
    blocks: Mapping[str, Blocks]  # under "forward" and "backward"
    draw: Mapping[str, Draw]
    tests: Mapping[str, Workload]
    workloads: Mapping[str, Workload]
    autocast: str | None = None  # the dtype of the `float` outputs under PyTorch's autocast
    frozen: tuple[str, ...] = ()  # the inputs whose gradient is seldom wanted

    def combinations(self) -> list[dict[str, str | bool]]:
        """Every set of choices, the default first. A generated file holds an op for each."""
        if (count := math.prod(map(len, self.choices.values()))) > MAX_COMBINATIONS:
            message = f"the bool and choice params and `any` inputs have {count:,} combinations"
            message += f", and a generated file holds at most {MAX_COMBINATIONS}"
            hint = "make some flags int params, which kernels test as they run, or use `codegen.load`"
            raise SpecError(message, Location(str(self.path), 1), hint)
        return [dict(zip(self.choices, each, strict=True)) for each in itertools.product(*self.choices.values())]
