"""The JSON that tells a host how to run an op's shaders: what to compute, check, allocate, bind and dispatch."""

import itertools
import json
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from codegen.backends.shaders.interface import PROGRAMS, ShaderSource, workgroups
from codegen.build.routes import Choice, Route, Routing
from codegen.host.call import default_of
from codegen.host.declarations import symbol_values
from codegen.host.printing import ATOM, HostPrinter
from codegen.host.workloads import free_sizes
from codegen.ir import facts
from codegen.ir.dtypes import ITEM_SIZES
from codegen.ir.nodes import TRUE, Apply, Const, Expr, Symbol, lift
from codegen.ir.op import Op, Requirement, Size, Tensor
from codegen.ir.printer import format_expr
from codegen.ir.simplify import simplify
from codegen.ir.spec import Spec
from codegen.ir.walk import bind_symbols, product
from codegen.tiles.plan import Launch, leaves

_WIDTH = 120


def print_manifest(routing: Routing, header: Sequence[str], file_of: Callable[[str], str]) -> str:
    variants = []
    for choice in routing.choices:
        passes = [
            ("forward", choice.passes.training, choice.forward),
            ("backward", choice.passes.backward, choice.backward),
        ]
        described = {
            name: _Pass(routing.spec, choice, op, routes[0]).describe(file_of) for name, op, routes in passes if op
        }
        variants.append({"choices": choice.choices, **described})
    rest = _format({"op": routing.spec.name, "variants": variants}, 0).removeprefix("{")
    return f'{{"comment": {json.dumps(" ".join(header))},{rest}\n'


def _format(value: Any, depth: int) -> str:
    """What is short stays on one line, and so does every expression."""
    line = json.dumps(value, allow_nan=False)
    is_expression = isinstance(value, list) and not any(isinstance(item, dict) for item in value)
    if is_expression or not isinstance(value, dict | list) or (depth and len(line) + 2 * depth <= _WIDTH):
        return line
    keys = [f"{json.dumps(key)}: " for key in value] if isinstance(value, dict) else [""] * len(value)
    items = value.values() if isinstance(value, dict) else value
    lines = ["  " * (depth + 1) + key + _format(item, depth + 1) for key, item in zip(keys, items, strict=True)]
    return f"{line[0]}\n" + ",\n".join(lines) + f"\n{'  ' * depth}{line[-1]}"


class _JsonPrinter(HostPrinter):
    """An expression is a literal, a name, or a list of a function and its arguments."""

    assignment = '{{"name": {}, "value": {}}}'

    def _spell(self, node: Expr) -> tuple[str, int]:
        match node:
            case Const(value=float(value)) if not math.isfinite(value):
                return json.dumps(["div", 0.0 if math.isnan(value) else math.copysign(1, value), 0.0]), ATOM
            case Const():
                return json.dumps(node.value), ATOM
            case Symbol():
                return self._spell_symbol(node.name), ATOM
        assert isinstance(node, Apply), f"{node} is not known on the host"
        return f"[{', '.join([json.dumps(node.function), *(self._at(arg, 0) for arg in node.args)])}]", ATOM


class _Pass:
    def __init__(self, spec: Spec, choice: Choice, op: Op, route: Route) -> None:
        self.spec, self.choice, self.op, self.route = spec, choice, op, route
        numbers = itertools.count(1)
        self.printer = _JsonPrinter(json.dumps, lambda: f'"shared.{next(numbers)}"')
        self.tensors = [tensor for tensor in op.tensors.values() if tensor.name in route.variant.dtypes]
        # A group is one axis, and a buffer that WebGPU can bind is well within 32-bit offsets.
        self.known = {facts.group_rank(group).name: 1 for group in op.groups}
        self.known |= {facts.span(tensor.name).name: 0 for tensor in self.tensors}
        self.known |= {code.name: route.variant.static[code.name] for code in op.dtype_codes}

    def describe(self, file_of: Callable[[str], str]) -> dict[str, Any]:
        plan = self.route.program.plan
        needs = [*free_sizes(self.spec, self.choice.op), *self._params()]
        steps = list(leaves(plan.steps))
        for size in (*self.op.derived_sizes, *(step for step, _ in steps if isinstance(step, Size))):
            self._define(size.symbol, "value", size.value)
        tensors = [self._tensor(tensor) for tensor in self.tensors]
        tensors += [
            {
                "name": each.name,
                "role": "workspace",
                "dtype": facts.dtype_named(each.dtype),
                "shape": [self._json(each.count)],
            }
            for each in plan.buffers
        ]
        require = [{"condition": self._json(each.condition), "message": each.message} for each in self._requirements()]
        dispatches = [
            self._dispatch(simplify(when * step.programs), source, file_of(source.name))
            for step, when in steps
            if isinstance(step, Launch) and isinstance(source := self.route.program.sources[step.kernel], ShaderSource)
        ]
        values = [json.loads(line) for line in self.printer.lines]
        return {"needs": needs, "values": values, "require": require, "tensors": tensors, "dispatches": dispatches}

    def _requirements(self) -> Iterator[Requirement]:
        """The spec's own, and then the route's guards, since there is no other route to take."""
        yield from (check for check in self.op.checks if isinstance(check, Requirement))
        for guard in self.route.guards:
            if (condition := simplify(bind_symbols(guard, self.known))) is not TRUE:
                yield Requirement(condition, f"these shaders need {format_expr(condition)}")

    def _json(self, expr: Expr) -> Any:
        return json.loads(self.printer.text(bind_symbols(expr, self.known)))

    def _define(self, symbol: Symbol, kind: str, value: Expr) -> None:
        """`kind` is "value", or "default" for what the host may set."""
        entry = {"name": symbol.name, kind: self._json(value)}
        self.printer.lines.append(json.dumps(entry))

    def _params(self) -> Iterator[str]:
        """Defines the numeric params that have a default, and yields the names of those that the host must set."""
        lengths = {param.name: param.length for param in self.spec.params}
        for param in (each for each in self.spec.params if each.name not in self.spec.choices):
            default: Any = default_of(param)
            spread = default if param.length is None or isinstance(default, tuple) else (default,) * param.length
            for name, value in symbol_values({param.name: spread}).items():
                if source := param.default_from:
                    element = name.removeprefix(param.name) if lengths[source] else ""
                    self._define(Symbol(name), "default", Symbol(source + element))
                elif value is None:
                    yield name
                else:
                    self._define(Symbol(name), "default", lift(value))

    def _tensor(self, tensor: Tensor) -> dict[str, Any]:
        name, variant = tensor.name, self.route.variant
        strides = [stride for _, stride in variant.parts(self.op, tensor)]
        for axis, stride in enumerate(strides):
            self._define(stride, "default", simplify(product(tensor.shape[axis + 1 :])))
        if name in variant.optional:
            self._define(facts.present(name), "default", TRUE)
        return {
            "name": name,
            "role": "input" if tensor in self.op.inputs else "output",
            "dtype": variant.dtypes[name],
            "shape": [self._json(extent) for extent in tensor.shape],
            "strides": [stride.name for stride in strides],
            **({"present": facts.present(name).name} if name in variant.optional else {}),
        }

    def _dispatch(self, programs: Expr, source: ShaderSource, file: str) -> dict[str, Any]:
        starts = itertools.accumulate((ITEM_SIZES[each.dtype] for each in source.uniforms), initial=0)
        return {
            "shader": file,
            "workgroup_size": source.threads,
            "programs": self._json(programs),
            "workgroups": [self._json(each) for each in workgroups(PROGRAMS)],
            "bindings": [
                {"binding": at, "tensors": each.tensors, "element": each.element, "written": each.written}
                for at, each in enumerate(source.bindings, 1)
            ],
            "uniforms": [
                {"name": each.name, "type": each.dtype, "offset": start, "value": self._json(each.value)}
                for each, start in zip(source.uniforms, starts, strict=False)
            ],
        }
