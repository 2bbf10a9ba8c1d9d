"""Random legal specs, each a function of its seed."""

import random
from typing import NamedTuple

from spec_files import spec_text

SIZES = ("A", "B", "C")
SMOOTH = ("tanh({})", "sin({})", "sigmoid({})", "softplus({})", "-{}", "({} * 0.5)", "log1p(({}) ** 2)")
KINKED = ("abs({})", "relu({})", "clamp({}, -0.75, 1.25)")
PAIRS = ("({} + {})", "({} - {})", "({} * {})", "({} * {})", "({} / (2 + cos({})))", "max({}, {})", "min({}, {})")
WHOLE = ("({} + {})", "({} - {})", "({} * {})", "min({}, {})", "max({}, {})")
MOVES = ("{i} + {n}", "{i} - {n}", "{n} * {i}", "{i} // {n}", "{i} % {n}", "{size} - {n} - {i}", "({i} + 1) // {n} - 1")
BLENDS = ("{i} + {j}", "{i} - {j}", "{n} * {i} + {j} - 1", "min({i}, {j})", "{i} // {n} + {j}", "{i} * {other} + {j}")


class Tensor(NamedTuple):
    name: str
    kind: str
    axes: tuple[str, ...]

    def __str__(self):
        return f"{self.name}: {self.kind}[{', '.join(self.axes)}]"


def random_spec(seed):
    return _Writer(seed).text()


class _Writer:
    """A scope maps each index to the size that it stays below."""

    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.pick = self.chance.choice
        self.tensors = [Tensor("x", "float", tuple(self.chance.sample(SIZES, 3)))]
        kinds = {"v": "float", "w": "float", "k": "int", "m": "bool"}
        self.tensors += [Tensor(name, kind, self.axes()) for name, kind in kinds.items()]

    def text(self):
        inputs = list(self.tensors)
        formula = [self.definition(f"t{number}") for number in range(self.chance.randint(1, 4))]
        *earlier, last = self.tensors[len(inputs) :]
        outputs = [*(tensor for tensor in earlier if self.often(0.5)), last]
        gradients = {"backward": "[x, v, w]"} if any(tensor.kind == "float" for tensor in outputs) else {}
        declared = ("; ".join(map(str, tensors)) for tensors in (inputs, outputs))
        return spec_text("\n".join(formula), *declared, static=self.pick(["[]", "[]", "[C]", "[A, B]"]), **gradients)

    def often(self, share):
        return self.chance.random() < share

    def axes(self):
        return tuple(self.chance.choices([*SIZES, *SIZES, *SIZES, "2", "3"], k=self.pick([0, 1, 1, 1, 2, 2, 2, 3])))

    def definition(self, name):
        tensor = Tensor(name, self.pick(["float"] * 6 + ["int", "bool"]), self.axes())
        if self.often(0.5):
            tensor = tensor._replace(axes=self.pick(self.tensors).axes[: self.pick([1, 2, 3])])
        scope = {f"i{axis}": size for axis, size in enumerate(tensor.axes)}
        target = f"{name}[{', '.join(f'{index}: {size}' for index, size in scope.items())}]" if scope else name
        if tensor.kind == "float" and scope and self.often(0.12):
            lines = [f"{target} = 0.0", self.scatter(tensor)]
        else:
            lines = [f"{target} = {getattr(self, tensor.kind)(scope, 3)}"]
        self.tensors.append(tensor)
        return "\n".join(lines)

    def scatter(self, tensor):
        scope = {f"i{axis}": size for axis, size in enumerate(self.chance.choices(SIZES, k=self.pick([1, 2])))}
        loops = "".join(f"{'    ' * depth}for {i} in {size}:\n" for depth, (i, size) in enumerate(scope.items()))
        subscripts = ", ".join(self.subscript(scope, size) for size in tensor.axes)
        return f"{loops}{'    ' * len(scope)}{tensor.name}[{subscripts}] += {self.float(scope, 1)}"

    def subscript(self, scope, size):
        """It may fall outside."""
        if not scope or self.often(0.1):
            return self.pick(["0", "1", f"{size} - 1"])
        if self.often(0.12):
            return self.read("int", scope)
        i, j = self.chance.choices(list(scope), k=2)
        return self.pick(MOVES + BLENDS).format(i=i, j=j, n=self.pick([2, 3]), size=size, other=scope[j])

    def read(self, kind, scope):
        tensors = [tensor for tensor in self.tensors if tensor.kind == kind]
        newest = list(scope.values())[-1:]
        weights = [
            (1 + at) * (4 if set(each.axes) <= set(scope.values()) else 1) * (3 if set(newest) & set(each.axes) else 1)
            for at, each in enumerate(tensors)
        ]
        (tensor,) = self.chance.choices(tensors, weights)
        subscripts = []
        for size in tensor.axes:
            fitting = [index for index in scope if scope[index] == size]
            subscripts.append(self.pick(fitting) if fitting and self.often(0.85) else self.subscript(scope, size))
        inside = all(scope.get(subscript) == size for subscript, size in zip(subscripts, tensor.axes, strict=True))
        outside = {"float": self.pick(["0", "0", "0.5"]), "int": "1", "bool": "False"}[kind]
        source = tensor.name if inside else f"pad({tensor.name}, {outside})"
        return f"{source}[{', '.join(subscripts)}]" if subscripts else tensor.name

    def reduction(self, kind, body, scope, depth, default=None):
        inner, loops = dict(scope), []
        for _ in range(1 if kind.startswith("arg") else self.pick([1, 1, 1, 2])):
            size = span = self.pick([*SIZES, *SIZES, "2", "3"])
            if inner and self.often(0.2):
                edge = f"clamp({self.subscript(inner, size)}, 0, {size})"
                span = self.pick([f"range(0, {edge})", f"range({edge}, {size})"])
            inner[index := f"i{len(inner)}"] = size
            loops.append(f"for {index} in {span}")
        condition = f" if {self.bool(inner, 0)}" if self.often(0.3) else ""
        terms = f"({body(inner, depth - 1)} {' '.join(loops)}{condition})"
        return f"{kind}{terms}" if default is None else f"{kind}({terms}, default={default})"

    def reduces(self, scope, depth, share):
        return depth > 0 and len(scope) < 4 and self.often(share)

    def float(self, scope, depth):
        if self.reduces(scope, depth, 0.35):
            kind = self.pick(["sum", "sum", "sum", "mean", "max", "min", "logsumexp", "prod"])
            body = self.near_one if kind == "prod" else self.float
            return self.reduction(kind, body, scope, depth, None if kind in ("sum", "prod") else "0.25")
        if depth <= 0 or self.often(0.15):
            return self.read("float", scope)
        a, b = self.float(scope, depth - 1), self.float(scope, depth - 1)
        if self.often(0.15):
            return f"({a} if {self.bool(scope, depth - 1)} else {b})"
        return self.pick(SMOOTH + KINKED + PAIRS * 3).format(a, b)

    def near_one(self, scope, depth):
        return f"1 + tanh({self.float(scope, depth)}) / 16"

    def int(self, scope, depth):
        if self.reduces(scope, depth, 0.4):
            kind = self.pick(["sum", "max", "min", "argmax", "argmin"])
            body = self.float if kind.startswith("arg") and self.often(0.5) else self.int
            return self.reduction(kind, body, scope, depth, None if kind == "sum" else "-1")
        if depth <= 0 or self.often(0.2):
            return self.pick(list(scope)) if scope and self.often(0.5) else self.read("int", scope)
        if self.often(0.3):
            return f"({self.int(scope, depth - 1)} {self.pick(['//', '%'])} {self.pick([-3, 2, 3, 4])})"
        return self.pick(WHOLE).format(self.int(scope, depth - 1), self.int(scope, depth - 1))

    def bool(self, scope, depth):
        if self.reduces(scope, depth, 0.3):
            return self.reduction(self.pick(["any", "all"]), self.bool, scope, depth)
        if depth > 0 and self.often(0.5):
            joined = self.pick(["({} and {})", "({} or {})", "({} and not {})"])
            return joined.format(self.bool(scope, depth - 1), self.bool(scope, depth - 1))
        if self.often(0.5):
            return f"({self.subscript(scope, 'A')} {self.pick(['<', '>=', '==', '!='])} {self.int(scope, 0)})"
        return self.read("bool", scope) if self.often(0.5) else f"({self.read('float', scope)} > 0.1)"
