"""The calls that a spec is checked on.

Blocks are powers of two, so a size one above or below a power of two is on the edge of every block up to it. Compiling
takes most of the time, so each case changes several things at once.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, get_args

from codegen.checker.hostile import End, movable
from codegen.checker.inputs import upstream_views
from codegen.checker.sizes import (
    SMALL,
    batch_sizes,
    grow,
    make_legal,
    multiplies_only_pairs,
    proper_divisions,
    tiles,
    windows,
)
from codegen.errors import CallError
from codegen.host.call import Call, bind, default_of
from codegen.host.declarations import symbol_values
from codegen.host.signature import FAMILIES
from codegen.host.views import View, dense_strides
from codegen.host.workloads import bind_workload, free_sizes
from codegen.ir.dtypes import ITEM_SIZES, model_of, type_of
from codegen.ir.nodes import Apply, Symbol, Type, args_of
from codegen.ir.op import Op, expressions_of
from codegen.ir.spec import Choices, Setting, Spec, Workload
from codegen.ir.walk import find
from codegen.reference.products import matrix_products

WORK = 2**14  # points in a case's largest index space
LONG = 2**16  # the same, where one size takes them all: enough to split a reduction, or to overflow the registers
SHORT = 2**8  # the same, where the error bounds grow with a length
EMULATED_TILES = 8  # of a matrix product; an emulator pays for a whole one, however little of it is filled


@dataclass(frozen=True)
class Case:
    """A call as plain data. A view's address is its distance from an aligned one."""

    name: str
    inputs: Mapping[str, View]
    params: Mapping[str, Setting]
    upstream: Mapping[str, View] = field(default_factory=dict)  # those that are not laid out like their outputs
    absent: frozenset[str] = frozenset()  # upstream gradients that are missing, and gradients that are not wanted
    paired: bool = False  # drawn as ± pairs
    # What it serves for besides "load": "built", "gradient", "against", and architectures to compile for. With
    # "general" those compile the general kernels, and with "inference" the forward that saves nothing runs as well.
    checks: tuple[str, ...] = ()
    end: End | None = None  # of their dtypes' ranges, to which the inputs go
    shorter: "Case | None" = None  # takes its place if its long axis makes the error bounds useless

    def bind(self, spec: Spec) -> Call:
        return bind(spec, self.inputs, self.params)

    def __str__(self) -> str:
        lines = []
        for name, view in {**self.inputs, **self.upstream}.items():
            strides = f", strides {list(view.strides)}" * (view.strides != dense_strides(view.shape))
            offset = f", offset {view.address // ITEM_SIZES[view.dtype]}" * bool(view.address)
            lines.append(f"{name}: {view.dtype}{list(view.shape)}{strides}{offset}")
        lines.append(", ".join(f"{name}={value!r}" for name, value in self.params.items()))
        lines.append(f"without {', '.join(sorted(self.absent))}" * bool(self.absent))
        return "\n".join(filter(None, lines))


@dataclass(frozen=True)
class Recipe:
    name: str
    dtypes: tuple[str, ...] = ("float32",)  # the float inputs take them in turn
    size: Callable[[int, int], int] = lambda power, position: power  # from a power of two
    work: int = WORK
    long: int | None = None  # the position of the one size that grows
    empty: int | None = None  # the position of the size that is 0
    matrix: tuple[int, ...] = ()  # the sizes of the last float input with several axes, as a weight has
    choices: Choices = field(default_factory=dict)
    layout: str | None = None
    other_params: bool = False
    scattered: bool = False  # odd strides and offsets
    mirrored: bool = False  # negative strides, and an input with stride 0
    transposed: bool = False  # dense inputs with their axes in reverse order
    broadcast: bool = False  # upstream gradients with stride 0
    partial: int | None = None  # every other gradient is left out, starting with this one; at 0, optional inputs too
    paired: bool = False
    divided: bool = False  # a size that another has to divide is a multiple of it, and that one is not 1
    checks: tuple[str, ...] = ()
    ends: bool = False  # its kernels also run on huge and on tiny values


def _over(power: int, position: int) -> int:
    return power - 1 if position % 2 else power + 1


def _under(power: int, position: int) -> int:
    return _over(power, position + 1)


def _uneven(power: int, position: int) -> int:
    return power - power // 4 if position % 2 == 0 else power + power // 4


def _far_apart(power: int, position: int) -> int:
    return (power // 2 + 1, 2 * power - 1, power)[position % 3]


_MIXED = ("float16", "float32", "bfloat16")
_ALL = ("built", "gradient", "against")
_DOUBLE = (*_ALL, "sm_90")
_GENERAL = ("built", "sm_90", "gfx942", "general")


def _recipes(spec: Spec) -> Iterator[Recipe]:
    op = spec.op({})
    sizes = free_sizes(spec, op)
    # Kernels of pairs have the same form at any size, so `pairs` and `matrix-odd` compile for `matrix` and `whole`.
    is_repeat = multiplies_only_pairs(op)
    yield Recipe("whole", checks=("built", "inference", "against", *["sm_90"] * (not is_repeat)), ends=True)
    yield Recipe("over", size=_over, checks=("built", "gradient", "against"))
    yield Recipe("under", ("float16",), _under, broadcast=True, partial=0, checks=("built",), ends=True)
    yield Recipe("pairs", ("bfloat16",), paired=True, checks=("built", "sm_90", "gfx942", "inference"), ends=True)
    yield Recipe("scattered", _MIXED, _uneven, other_params=True, scattered=True, checks=_GENERAL)
    yield Recipe("double", ("float64",), _uneven, WORK // 8, other_params=True, partial=1, checks=_DOUBLE, ends=True)
    yield Recipe("mirrored", size=_under, work=WORK // 8, mirrored=True)
    yield Recipe("ratios", size=_far_apart, work=WORK // 8, divided=True, checks=("gradient", "against"))
    if op.groups:
        yield Recipe("transposed", work=WORK // 8, transposed=True, checks=("built",))
    yield Recipe("one", size=lambda power, position: 1, checks=("built", "gradient"))
    ends = list(dict.fromkeys([0, len(sizes) // 2, len(sizes) - 1])) if sizes else []
    for at in ends:
        yield Recipe(f"empty-{sizes[at]}", size=_over, empty=at, checks=("built",))
    for at in ends:
        yield Recipe(f"long-{sizes[at]}", size=_over, work=LONG, long=at, paired=True)
    if matrix_products(op):  # large enough for tensor cores, and no multiple of their tiles
        last_layout = next(reversed([*op.layouts]), None)
        cards = () if is_repeat and not last_layout else ("sm_90", "gfx942")
        yield Recipe("matrix", ("bfloat16",), matrix=(40, 24), layout=last_layout, checks=cards)
        yield Recipe("matrix-odd", matrix=(21, 19), checks=("sm_90",))
        yield Recipe("matrix-thin", ("float16",), matrix=(24, 3))
    for layout in op.layouts:
        yield Recipe(layout, size=_under, layout=layout, checks=("built", "against"))
    for name, options in spec.choices.items():
        for option in options[1:]:
            label = f"{name}-{str(option).lower()}"
            yield Recipe(label, size=_under, choices={name: option}, broadcast=True, checks=_ALL)
            yield Recipe(f"{label}-pairs", ("bfloat16",), choices={name: option}, paired=True, checks=("sm_90",))
    if sum(len(options) > 1 for options in spec.choices.values()) > 1:
        last = {name: options[-1] for name, options in spec.choices.items()}
        yield Recipe("last-choices", size=_over, choices=last, checks=_ALL)


def _loses_track(op: Op) -> bool:
    """Whether error bounds grow with a length: over a recurrence's steps, or where `h + offset[h]` is rounded."""
    rounded = [args_of(node, "int") for node in find(Apply, *expressions_of(op.definitions)) if node.free]
    return any(each.loops for each in op.definitions) or any(args and args[0].type == Type.FLOAT for args in rounded)


def made_up_cases(
    spec: Spec, dtype: str | None = None, shrink: int = 1, emulated: bool = False
) -> tuple[list[Case], list[str]]:
    """The cases, and what the spec must give for those choices that got none. `shrink` divides their work."""
    cases = [replace(workload_case(spec, test, dtype), checks=("gradient", "against")) for test in spec.tests.values()]
    unmet: dict[Op, tuple[Choices, str]] = {}
    for recipe in _recipes(spec):
        if recipe.name not in spec.tests:
            adapted = replace(recipe, dtypes=(dtype,) if dtype else recipe.dtypes, work=recipe.work // shrink)
            try:
                case = _cook(spec, adapted, emulated)
                if recipe.long is not None and _loses_track(spec.op(recipe.choices)):
                    case = replace(case, shorter=_cook(spec, replace(adapted, work=SHORT), emulated))
                cases.append(case)
                ends = get_args(End) if recipe.ends and movable(spec, spec.op(recipe.choices)) else ()
                cases += [replace(case, name=f"{case.name}-{end}", checks=(), end=end) for end in ends]
            except CallError as error:  # a requirement may well forbid sizes of 0 or 1
                unmet.setdefault(spec.op(recipe.choices), (recipe.choices, str(error)))
    covered = {case.bind(spec).op for case in cases if case.name in spec.tests or not case.name.startswith("empty-")}
    needs = [_need(spec, op, *reason) for op, reason in unmet.items() if op not in covered]
    return cases, list(dict.fromkeys(needs))


def _need(spec: Spec, op: Op, choices: Choices, why: str) -> str:
    names = [*free_sizes(spec, op), *(param.name for param in spec.params if default_of(param) is None)]
    names += [f"{name}: {value}" for name, value in choices.items() if name not in op.tensors]
    return f"found no sizes and params that are legal: {why}\nadd an entry under `tests` that gives {', '.join(names)}"


def workload_case(spec: Spec, workload: Workload, dtype: str | None = None) -> Case:
    call = bind_workload(spec, replace(workload, dtype=dtype or workload.dtype))
    return Case(workload.name, call.inputs, call.params, checks=(*_ALL, "sm_90", "gfx942", "inference"))


def _cook(spec: Spec, recipe: Recipe, emulated: bool) -> Case:
    op = spec.op(recipe.choices)
    numbers = _numbers(spec, op, recipe, emulated)
    sizes = {name: _split(numbers[name]) if name in op.groups else numbers[name] for name in free_sizes(spec, op)}
    params: dict[str, Setting] = {}
    for param in spec.params:
        if param.name in spec.choices:
            params[param.name] = recipe.choices.get(param.name, spec.choices[param.name][0])
        elif param.length is None:
            params[param.name] = numbers[param.name]
        else:
            params[param.name] = tuple(numbers[f"{param.name}[{at}]"] for at in range(param.length))
    dense = bind_workload(spec, Workload(recipe.name, sizes, params, layout=recipe.layout)).inputs
    dtypes = _dtypes(op, recipe)
    inputs = {name: view._replace(dtype=dtypes[name]) for name, view in dense.items()}
    if recipe.scattered:
        inputs = {name: _scatter(view, position) for position, (name, view) in enumerate(inputs.items())}
    if recipe.transposed:
        inputs = {name: _transpose(view) for name, view in inputs.items()}
    if recipe.mirrored:
        inputs = _mirror(op, inputs)
    if recipe.partial == 0:
        inputs = _without_optional(spec, op, inputs, params)
    upstream = upstream_views(bind(spec, inputs, params))
    gradients = [f"d_{name}" for name in op.differentiable if name in inputs]
    start = recipe.partial
    absent = [
        name for names in (gradients, list(upstream)) if start is not None and names[1:] for name in names[start::2]
    ]
    if recipe.broadcast:
        upstream = {name: view._replace(strides=(0,) * len(view.shape)) for name, view in upstream.items()}
    else:
        upstream = {name: _scatter(view, 1) for name, view in upstream.items() if recipe.scattered}
    return Case(recipe.name, inputs, params, upstream, frozenset(absent), recipe.paired, recipe.checks)


def _numbers(spec: Spec, op: Op, recipe: Recipe, emulated: bool) -> dict[str, Any]:
    """Sizes and numeric params, by symbol name. An int param with no default is treated as a size."""
    numbers: dict[str, Any] = {}
    names = free_sizes(spec, op)
    settings: dict[str, Any] = {}
    for param in spec.params:
        default = settings[param.name] = settings.get(param.default_from or "", default_of(param))
        if param.kind == "float":
            numbers[param.name] = (0.5 if default is None else float(default)) * (0.75 if recipe.other_params else 1)
        elif param.kind == "int":
            each = default if param.length is None or isinstance(default, tuple) else (default,) * param.length
            for at, (name, value) in enumerate(symbol_values({param.name: each}).items()):
                if value is None:
                    names.append(name)
                else:
                    numbers[name] = value + recipe.other_params * (1 + at % 2)
    small = windows(op, numbers, names)
    free = [name for name in names if name not in small]
    long = None if recipe.long is None else names[recipe.long]
    if long in small:
        raise CallError(f"{long} is a window")
    batches = batch_sizes(op) & {*free}  # the work is better spent on the matrices themselves
    growing = [long] if long else [name for name in free if name not in batches]
    start = dict.fromkeys(free, 2 if long or recipe.work < SMALL ** len(free) else SMALL) | dict.fromkeys(small, 1)
    numbers = grow(op, numbers | start | dict.fromkeys(batches, 2), growing[::-1], recipe.work)
    numbers |= {name: recipe.size(numbers[name], at) for at, name in enumerate(growing)}
    fixed = [name for name in names if name not in growing]
    numbers |= {name: min(3 - at % 2, recipe.size(SMALL, at)) for at, name in enumerate(fixed)}
    if emulated and long and batches:
        numbers |= dict.fromkeys(batches - {long}, 1)
        while numbers[long] > SMALL and tiles(op, numbers | {long: numbers[long] - 1}) > EMULATED_TILES:
            numbers[long] = numbers[long] // 2 + 1
    pinned = {} if recipe.empty is None else {names[recipe.empty]: 0}
    if recipe.matrix:
        weight = max(reversed(op.inputs), key=lambda tensor: (len(tensor.shape) > 1, tensor.type))
        own = [symbol.name for symbol in find(Symbol, *weight.shape) if symbol.name in free]
        pinned = dict(zip(own[-2:], recipe.matrix, strict=False))
        numbers |= dict.fromkeys(free, 5 if len(free) > 4 else 18) | dict.fromkeys([*own[:-2], *batches], 2)
    return make_legal(op, numbers | pinned, pinned, proper_divisions(op) if recipe.divided else ())


def _split(size: int) -> tuple[int, ...]:
    """A shape for a group, with up to three axes. One element is no axis at all."""
    shape = []
    for factor in (2, 3):
        if size % factor == 0 and size > factor:
            shape.append(factor)
            size //= factor
    return (*shape, size) if size != 1 else ()


def _dtypes(op: Op, recipe: Recipe) -> dict[str, str]:
    floats, found = itertools.cycle(recipe.dtypes), {}
    for tensor in op.inputs:
        family = FAMILIES.get(tensor.dtype, (tensor.dtype,))
        kind = [dtype for dtype in family if tensor.dtype != "any" or type_of(dtype) == tensor.type]
        if tensor.type == Type.FLOAT and len(kind) > 1:
            found[tensor.name] = wanted if (wanted := next(floats)) in kind else kind[0]
        else:
            found[tensor.name] = kind[sum(recipe.name.encode()) % len(kind)]
    for name in found:
        while model_of(found[name]):
            found[name] = found[model_of(found[name])]
    return found


def _scatter(view: View, position: int) -> View:
    """With gaps between rows and an odd offset. Every other tensor is also transposed, with gaps between elements."""
    strides, reach = [0] * len(view.shape), 1 + 2 * (position % 2)
    for axis in range(len(view.shape))[:: 1 if position % 2 else -1]:
        strides[axis] = reach
        reach = (reach * max(view.shape[axis], 1) + 1) | 1
    return view._replace(strides=tuple(strides), address=(1 + 2 * position) * ITEM_SIZES[view.dtype])


def _transpose(view: View) -> View:
    return view._replace(strides=dense_strides(view.shape, range(len(view.shape))[::-1]))


def _mirror(op: Op, inputs: Mapping[str, View]) -> dict[str, View]:
    """Every other axis runs backwards, and the last input that is only read repeats along its first."""
    repeated = [name for name, view in inputs.items() if view.shape and name not in op.inplace.values()][1:][-1:]
    mirrored = {}
    for position, (name, view) in enumerate(inputs.items()):
        strides = [-stride if (position + axis) % 2 == 0 else stride for axis, stride in enumerate(view.strides)]
        mirrored[name] = view._replace(strides=(0, *strides[1:]) if name in repeated else tuple(strides))
    return mirrored


def _without_optional(spec: Spec, op: Op, inputs: dict[str, View], params: Mapping[str, Setting]) -> dict[str, View]:
    for tensor in op.inputs:
        fewer = {name: view for name, view in inputs.items() if name != tensor.name}
        try:
            bind(spec, fewer, params)
        except CallError:  # it is required, or gives a size
            continue
        inputs = fewer
    return inputs
