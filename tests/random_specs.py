"""Random legal specs, each a function of its seed."""

import random
from typing import NamedTuple

from random_steps import StepWriter, has_steps
from spec_files import spec_text

SIZES = ("A", "B", "C")
GROUP = "G"
KEYS = {
    "params": "p: int = 2; gain: float = 0.75; flag: bool = true; mode: one | two",
    "sizes": "H: (A + p) // 2",
    "require": "- p >= 1",
}
HELPERS = """\
def huber(a, edge=0.5):
    size = abs(a)
    if size > edge:
        return edge * (size - edge / 2)
    return a * a / 2
def blend(a, b):
    if a > b:
        a, b = b, a * gain
    return a - b / 4
def wave(a):
    return mean(sin(a * i0) for i0 in range(1, 3))"""

SMOOTH = ("tanh({})", "sin({})", "sigmoid({})", "softplus({})", "-{}", "({} * 0.5)", "log1p(({}) ** 2)", "erf({})")
OTHERS = ("huber({})", "wave({})", "({} * gain)", "detach({})", "exp(-({}) ** 2)", "rsqrt(1 + ({}) ** 2)", "atan({})")
OTHERS += ("silu({})", "gelu({})", 'gelu({}, approximate="tanh")', "log10(cosh(tanh({})))", "sinh(erfinv(sin({}) / 2))")
KINKED = ("abs({})", "relu({})", "clamp({}, -0.75, 1.25)")
PAIRS = ("({} + {})", "({} - {})", "({} * {})", "({} * {})", "({} / (2 + cos({})))", "max({}, {})", "min({}, {})")
CHOSEN = ("blend({}, {})", "({} if flag else {})", '({} if mode == "two" else {})')
# Each is NaN, or has a NaN slope, wherever it is not selected.
GUARDED = ("(sqrt({0}) if {0} > 0.1 else {1})", "({1} if {0} < 0.1 else log({0}))")
# Each has an infinite slope where its argument is 0, which a padded or a tied read often is.
ROOTS = ("sqrt(relu({}))", "abs({}) ** 0.5", "sqrt(({} - {}) ** 2)", "relu({}) ** (gain * gain)")
WHOLE = ("({} + {})", "({} - {})", "({} * {})", "min({}, {})", "max({}, {})", "({} // {})", "({} % {})")
BITS = ("({} & {})", "({} | {})", "({} ^ ~{})", "({} >> {})", "({} >> 4 * ({} % 2) & 15)", "(({} & 255) << ({} & 7))")
BITS += ("({} << {} >> 56)", "({} & 2 ** ({} % 5))")
POWERS = ("({} // 4 ** ({} % 3))", "({} // 2 ** (p * ({} % 8)) % 2 ** p)", "({} % 3 ** ({} % 4 + p))")
# The product above the line passes 64 bits for a large integer, and the result does not.
FRACTIONS = ("floor({} / 1000000000 * (30 * p))", "round({} * 1001 / 30000)", "ceil({} / (2 ** 31 + p) * 2 ** 30)")
ROUNDED = ("({} // {n})", "({} % {n})", "round({} / {n})", "ceil({} / {n})", "int({} / {n})", "clamp({}, -1, 3)")
FOLDS = (
    "({i} + {j} - {n}) % max({size}, 1)",
    "(abs({i} - {n}) if {i} - {n} < {size} else 2 * {size} - 2 - {i} + {n})",
    "{i} % {n} + {j} // {n}",
)
MOVES = ("{i} + {n}", "{i} - {n}", "{n} * {i}", "{i} // {n}", "{i} % {n}", "{size} - {n} - {i}", "({i} + 1) // {n} - 1")
MOVES += ("({i} >> 1)", "({i} ^ {n})", "({i} & -2)", "({i} << 1 | 1)")
BLENDS = ("{i} + {j}", "{i} - {j}", "{n} * {i} + {j} - 1", "min({i}, {j})", "{i} // {n} + {j}", "{i} * {other} + {j}")
SCALED = ("floor({j} * {size} / ({other} + 1))", "round(({i} + 1 / 2) / {n})", "abs({i} - {n})", "({i} + {j}) % {n}")
STORED_AS = {
    "float": ("float",) * 6 + ("wide", "dtype(w)", "float32", "float64", "float8_e4m3fn"),
    "int": ("int", "int", "int32", "int8", "uint8"),
    "bool": ("bool",),
}

# Over a row i of A and a column j of B, in matrix n of a batch.
BATCH = "N"
AFFINE = ("j <= i", "j <= i + B - A", "j > i - p", "2 * j < i + p", "j != i", "j // 8 <= i // 8", "(i + j) % 3 != 0")
WINDOWS = ("abs(i - j) < 3 * p", "0 <= i - j < 5 * p", "i - 17 < j <= i + p", "i // (4 * p) == j // (4 * p)")
FROM_DATA = ("j < k[n]", "i < k[n]", "j <= i + k[n] - A", "m[n, j]", "a[n, i] == b[n, j]", "t[i, j] > -0.5")
RANGES = (
    "range(0, min(i + 1, B))",
    "range(min(i, B), B)",
    "range(max(i - 4 * p, 0), min(i + p, B))",
    "range(0, clamp(k[n], 0, B))",
    "range(clamp(a[n, i], 0, B), clamp(k[n], 0, B))",
)
SCORES = (
    *["sum({0} * {1} for c in C) / sqrt(C + 1)"] * 4,
    "sum({0} * gain * {1} for c in C) / 4",
    "mean(({0} * {1} for c in C), default=0)",
    "-sum(({0} - {1}) ** 2 for c in C) / (C + 1)",
    "sum(abs({0} - {1}) for c in C) / (C + 1)",
)
RESCORED = (*["{}"] * 4, "2 * tanh({} / 2)", "{} + t[i, j]", "{} - abs(i - j) / 8", "{} + pad(t, 0.0)[0, j - i + p]")
# A read, and the filter that alone keeps it inside its tensor.
FILTERED = (
    ("t[i, j - i]", "j - i >= 0"),
    ("t[i + 1, j]", "i + 1 < A"),
    ("t[i, j + p]", "j + p < B"),
    ("t[i - j, j]", "0 <= i - j"),
    ("t[i, b[n, j]]", "0 <= b[n, j] < B"),
)


class Tensor(NamedTuple):
    name: str
    kind: str
    axes: tuple[str, ...]

    def declared(self, dtype):
        return f"{self.name}: {dtype}[{', '.join('*' * (axis == GROUP) + axis for axis in self.axes)}]"


def random_spec(seed):
    text = (_PairWriter if is_over_pairs(seed) else StepWriter if has_steps(seed) else _Writer)(seed).text()
    wide = random.Random(f"{seed} in float32").choice(["v", "w", "x", *[None] * 6])  # whatever the others are
    return text.replace(f"\n  {wide}: float[", f"\n  {wide}: float32[") if wide else text


def is_over_pairs(seed):
    return seed % 4 == 3


class _Dice:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.pick = self.chance.choice

    def often(self, share):
        return self.chance.random() < share


class _PairWriter(_Dice):
    """A sum over a width gives each pair a score, and masked reductions over the pairs take it from there."""

    def __init__(self, seed):
        super().__init__(seed)
        self.lines, self.span, self.filter = [], "B", ""
        self.matrix = self.pick(["n, ", "n, ", "n // 2, ", ""])  # which one of w and of v the rows meet
        self.filtered = random.Random(f"{seed} filtered").choice([*FILTERED, *[None] * 25])

    def text(self):
        factors = [self.pick(["{}"] * 20 + [*SMOOTH]).format(read) for read in ("x[n, i, c]", f"w[{self.matrix}j, c]")]
        self.lines.append(f"s[n, i: A, j: B] = {self.pick(RESCORED).format(self.pick(SCORES).format(*factors))}")
        rest = self.pick([self.weighted_sum] * 3 + [self.chained_product, self.folded])
        outputs = rest()
        if rest != self.folded and self.often(0.25):
            self.lines.append(f"r[n, i, c] = sum({self.pick(SMOOTH).format('y[n, i, e]')} * u[e, c] for e in E)")
            outputs = [*outputs[self.pick([0, 1]) :], "r: float[N, A, C]"]
        batch = {"n, ": "N, ", "n // 2, ": "(N + 1) // 2, ", "": ""}[self.matrix]
        inputs = f"x: float[N, A, C]; w: float[{batch}B, C]; v: float[{batch}B, E]; u: float[E, C]; t: float[A, B]"
        inputs += f"; k: int[N]; a: int[N, A]; b: int[N, B]; m: bool[N, B]{self.pick(['', ' = True'])}"
        keys = {
            "params": KEYS["params"],
            "require": KEYS["require"],
            "use": "[softmax]",
            "static": self.pick(["[]", "[]", "[C, E]", "[A, B, C, E, p]"]),
            "backward": "[x, w, v, u, t]",
            "draw": "k: integers(0, B + 2); a: integers(0, 3); b: integers(0, 3)",
        }
        return spec_text("\n".join(self.lines), inputs, "; ".join(outputs), **keys)

    def condition(self):
        joined = self.pick(["{}", "{}", "{}", "({} and {})", "({} or {})", "({} and not {})", "(not flag or {})"])
        return joined.format(*(self.pick(self.pick([AFFINE, WINDOWS, FROM_DATA])) for _ in range(2)))

    def masked(self, term, fill):
        """The term under a mask, or else as it is, with the mask left to `over`."""
        spelling, condition = self.pick(["none", "range", "filter", "filter", "select", "added"]), self.condition()
        if fill == "-inf" and spelling in ("select", "added"):
            condition = f"({condition} or j == 0)"  # a row of -inf has NaN for weights, which would test nothing
        if self.often(0.4):
            self.lines.append(f"sees[n: N, i: A, j: B] = {condition}")
            condition = "sees[n, i, j]"
        if spelling == "range":
            self.span = self.pick(RANGES)
        if spelling == "filter" or (spelling == "range" and self.often(0.25)):
            self.filter = f" if {condition}"
        if spelling == "added":
            return f"{term} + (0 if {condition} else -inf)" if fill == "-inf" else f"{term} * ({condition})"
        return f"{term} if {condition} else {fill}" if spelling == "select" else term

    def over(self, kind, term, default=None):
        condition = self.filter
        if self.filtered:
            read, inside = self.filtered
            term = f"({term}) {'*' if kind == 'sum' else '+'} sigmoid({read})"
            condition = f"{condition} and {inside}" if condition else f" if {inside}"
        terms = f"({term} for j in {self.span}{condition})"
        return kind + terms if default is None else f"{kind}({terms}, default={default})"

    def weighted_sum(self):
        """By a softmax, in one of its spellings. The outputs."""
        self.lines.append(f"g[n, i, j] = {self.masked('s[n, i, j]', '-inf')}")
        value, weight = f"v[{self.matrix}j, e]", "exp(g[n, i, j] - z[n, i])"
        if (self.span, self.filter) == ("B", "") and self.often(0.3):
            self.lines += ["q = softmax(g)", f"y[n, i, e] = {self.over('sum', f'q[n, i, j] * {value}')}"]
            return ["y: float[N, A, E]"]
        if self.often(0.15):
            value += " * (random(p, n, i, j) < 0.8)"
        if self.often(0.4):
            self.lines.append(f"z[n, i] = {self.over('logsumexp', 'g[n, i, j]', self.pick([None, 0]))}")
            result = self.over("sum", f"{weight} * {value}")
        else:
            top = self.pick(["{}", "detach({})"]).format(self.over("max", "g[n, i, j]", 0))
            total = self.over("sum", weight, 1) + self.pick(["", "", "", " + exp(gain - z[n, i])"])
            self.lines += [f"z[n, i] = {top}", f"total[n, i] = {total}"]
            inside = self.over("sum", f"{weight} / total[n, i] * {value}")
            result = self.pick([inside, f"{self.over('sum', f'{weight} * {value}')} / total[n, i]"])
        self.lines.append(f"y[n, i, e] = {result}")
        return ["y: float[N, A, E]", *["z: wide[N, A]"] * self.often(0.3)]

    def chained_product(self):
        hidden = self.pick(["{}", *SMOOTH, *KINKED]).format("s[n, i, j]")
        self.lines.append(f"g[n, i, j] = {self.masked(hidden, '0')}")
        self.lines.append(f"y[n, i, e] = {self.over('sum', f'g[n, i, j] * v[{self.matrix}j, e]')}")
        return ["y: float[N, A, E]"]

    def folded(self):
        """Along the rows, and then perhaps along the columns too, or down to one number."""
        kind = self.pick(["logsumexp", "logsumexp", "max", "sum", "mean"])
        self.lines.append(f"g[n, i, j] = {self.masked('s[n, i, j]', '0' if kind in ('sum', 'mean') else '-inf')}")
        self.lines.append(f"y[n, i] = {self.over(kind, 'g[n, i, j]', 0.25)}")
        if self.often(0.4):
            self.lines.append(f"z[n, j] = {kind}((s[n, i, j] for i in A{self.filter}), default=0.25)")
            self.lines.append("loss = sum(y[n, i] for n in N for i in A) + sum(z[n, j] for n in N for j in B)")
            return self.pick([["loss: wide[]"], ["y: float[N, A]", "z: float[N, B]"]])
        self.lines.append("r[n] = sum(y[n, i] for i in A)")
        return [self.pick(["y: float[N, A]", "r: float[N]"])]


class _Writer(_Dice):
    """A scope maps each index to the size that it stays below, or to the group."""

    def __init__(self, seed):
        super().__init__(seed)
        self.grouped = self.often(0.25)
        self.tensors = [Tensor("x", "float", self.with_group(self.chance.sample(SIZES, 3), 1))]
        kinds = {"v": "float", "w": "float", "k": "int", "m": "bool"}
        self.tensors += [Tensor(name, kind, self.axes()) for name, kind in kinds.items()]
        self.multiplies = self.often(0.25)  # by chance alone, few products would be fit for tensor cores
        if self.multiplies:
            pairs = [tuple(self.chance.sample(SIZES, 2)) for _ in range(2)]
            self.tensors[1:3] = [Tensor(name, "float", axes) for name, axes in zip("vw", pairs, strict=True)]

    def text(self):
        dtypes = ["float", "float", "float", self.pick(["int", "int", "int8", "uint8", "int16"]), "bool"]
        defaults = ["", self.pick(["", " = 0", " = 1.5"]), "", self.pick(["", " = 1"]), self.pick(["", " = True"])]
        inputs = [each.declared(dtype) + d for each, dtype, d in zip(self.tensors, dtypes, defaults, strict=True)]
        formula = [self.definition(f"t{number}") for number in range(self.chance.randint(1, 4))]
        *earlier, last = self.tensors[len(inputs) :]
        outputs = [*(tensor for tensor in earlier if self.often(0.5)), last]
        keys = {**KEYS, "use": "[softmax]", "static": self.pick(["[]", "[]", "[C]", "[A, B]", "[p]", "[A, B, C, p]"])}
        if any(tensor.kind == "float" for tensor in outputs):
            keys["backward"] = "[x, v, w]"
        if self.often(0.25):
            keys["draw"] = "x: choice(-1, 0, 0.5, 2); w: choice(-1, 0, 0.5, 2)"  # ties, zeros and kinks
        declared = [tensor.declared(self.pick(STORED_AS[tensor.kind])) for tensor in outputs]
        return spec_text("\n".join([HELPERS, *formula]), "; ".join(inputs), "; ".join(declared), **keys)

    def with_group(self, axes, share):
        at = self.pick([0, 0, len(axes), len(axes) // 2])
        return (*axes[:at], *[GROUP] * (self.grouped and self.often(share)), *axes[at:])

    def axes(self):
        count = self.pick([0, 1, 1, 1, 2, 2, 2, 3])
        return self.with_group(self.chance.choices([*SIZES * 4, "H", "2", "3"], k=count), 0.4)

    def definition(self, name):
        tensor = Tensor(name, self.pick(["float"] * 6 + ["int", "bool"]), self.axes())
        if self.often(0.5):
            tensor = tensor._replace(axes=self.pick(self.tensors).axes[: self.pick([1, 2, 3])])
        is_product = self.multiplies and self.often(0.6)
        if is_product:
            tensor = Tensor(name, "float", self.with_group(self.chance.sample(SIZES, self.pick([2, 2, 3])), 0.5))
        scope = {f"i{axis}": size for axis, size in enumerate(tensor.axes)}
        stated = ", ".join(f"{'*' * (size == GROUP)}{index}: {size}" for index, size in scope.items())
        target = f"{name}[{stated}]" if scope else name
        rows = [each for each in self.tensors if each.kind == "float" and each.axes[-1:] not in ((), (GROUP,))]
        if is_product:
            after = self.pick(["{}", "{}", "({} + {})", "({} * {})", *SMOOTH[:4], *KINKED])
            lines = [f"{target} = {after.format(self.product(scope), self.read('float', scope))}"]
        elif rows and self.often(0.04):
            source = self.pick(rows)
            tensor, lines = source._replace(name=name), [f"{name} = softmax({source.name})"]
        elif tensor.kind != "bool" and self.often(0.15):
            start = self.pick([{"float": "0.0", "int": "0"}[tensor.kind], getattr(self, tensor.kind)(scope, 1)])
            lines = [f"{target} = {start}", *(self.scatter(tensor) for _ in range(self.pick([1, 1, 2])))]
        else:
            lines = [f"{target} = {getattr(self, tensor.kind)(scope, 3)}"]
        self.tensors.append(tensor)
        return "\n".join(lines)

    def scatter(self, tensor):
        sizes = [*self.chance.choices(SIZES, k=self.pick([1, 2])), *[GROUP] * (GROUP in tensor.axes)]
        scope = {f"i{axis}": size for axis, size in enumerate(sizes)}
        spans = dict(scope)
        if len(_plain(scope)) > 1 and self.often(0.3):
            spans["i1"] = f"range(min({self.subscript({'i0': scope['i0']}, 'A')}, {scope['i1']}))"
        lines = [f"for {index} in {span}:" for index, span in spans.items()]
        lines += [f"if {self.bool(scope, 0)}:"] * self.often(0.3)
        target = _element(tensor.name, self.subscripts(scope, tensor, 0.3))
        multiplies = tensor.kind == "float" and len(scope) > 1 and self.often(0.25)
        amount = self.product(scope) if multiplies else getattr(self, tensor.kind)(scope, 1)
        lines.append(f"{target} {self.pick(['+=', '+=', '-='])} {amount}")
        return "\n".join("    " * depth + line for depth, line in enumerate(lines))

    def product(self, scope):
        """Each factor misses an axis that the other has."""
        first, *shared, last = self.chance.sample(list(scope), len(scope))
        summed = {
            f"i{len(scope) + n}": self.pick(SIZES if n == 0 else [*SIZES, "3"]) for n in range(self.pick([1, 1, 2]))
        }
        sides = [{index: scope[index] for index in (*shared, own)} | summed for own in (first, last)]
        factors = [self.pick(["{}"] * 12 + [*SMOOTH, *KINKED]).format(self.varying(side)) for side in sides]
        if self.often(0.25):
            skipping = self.pick(["({} if {} else 0)", "exp(tanh({}) if {} else -inf)"])
            factors[0] = skipping.format(factors[0], self.mask(sides[0], summed))
        condition = f" if {self.mask(self.pick([*sides, scope | summed]), summed)}" * self.often(0.4)
        return f"sum({' * '.join(factors)} {' '.join(f'for {i} in {size}' for i, size in summed.items())}{condition})"

    def mask(self, scope, summed):
        """Often one that leaves a tail of the summed axis unused, as the length of a cache does."""
        index, size = self.pick(list(summed.items()))
        outer = {each: extent for each, extent in scope.items() if each not in summed}
        tail = f"{index} < {size} - 1 - {self.pick([*_plain(outer), 'p'])} % 4 - {self.read('int', outer)} % 3"
        return tail if self.often(0.5) else self.bool(scope, 0)

    def varying(self, scope):
        """Of some reads, the one that has most of the indices."""
        reads = [self.read("float", scope) for _ in range(12)]
        return max(reads, key=lambda read: sum(index in read for index in scope) - 2 * (" for " in read))

    def subscript(self, scope, size):
        """It may fall outside."""
        plain = _plain(scope)
        if not plain or self.often(0.1):
            return self.pick(["0", "1", f"{size} - 1"])
        if self.often(0.12):
            return self.read("int", scope)
        i, j = self.chance.choices(plain, k=2)
        form = self.pick(MOVES + BLENDS + SCALED + FOLDS)
        return form.format(i=i, j=j, n=self.pick([2, 3, "p"]), size=size, other=scope[j])

    def subscripts(self, scope, tensor, direct):
        found = []
        for size in tensor.axes:
            fitting = [index for index in scope if scope[index] == size]
            if size == GROUP:
                found.append("*" + self.pick(fitting))
            else:
                found.append(self.pick(fitting) if fitting and self.often(direct) else self.subscript(scope, size))
        return found

    def read(self, kind, scope):
        sizes, newest = set(scope.values()), set(list(scope.values())[-1:])
        tensors = [tensor for tensor in self.tensors if tensor.kind == kind]
        weights = [
            (1 + at) * (4 if set(each.axes) <= sizes else 1) * (3 if newest & set(each.axes) else 1)
            for at, each in enumerate(tensors)
        ]
        (tensor,) = self.chance.choices(tensors, weights)
        if GROUP in tensor.axes and GROUP not in sizes:
            index = self.fresh(scope)
            element = self.element(tensor, scope | {index: GROUP})
            return f"{'any' if kind == 'bool' else 'sum'}({element} for {index} in {GROUP})"
        return self.element(tensor, scope)

    def element(self, tensor, scope):
        """Kept inside by `pad`, by a clamp or by a select."""
        subscripts = self.subscripts(scope, tensor, 0.85)
        pairs = list(zip(subscripts, tensor.axes, strict=True))
        unsafe = [(at, size) for at, size in pairs if scope.get(at.lstrip("*")) != size]
        outside = {"float": self.pick(["0.0", "0.0", "0.5"]), "int": "1", "bool": "False"}[tensor.kind]
        if not unsafe:
            return _element(tensor.name, subscripts)
        if self.often(0.15):
            clamped = [f"clamp({at}, 0, {size} - 1)" if (at, size) in unsafe else at for at, size in pairs]
            return _element(tensor.name, clamped)
        if self.often(0.15) and not any("[" in at or "k" in at or "t" in at for at, _ in unsafe):
            inside = " and ".join(f"0 <= {at} < {size}" for at, size in unsafe)
            return f"({_element(tensor.name, subscripts)} if {inside} else {outside})"
        return _element(f"pad({tensor.name}, {outside})", subscripts)

    def fresh(self, scope):
        return next(f"i{number}" for number in range(len(scope) + 1) if f"i{number}" not in scope)

    def reduction(self, kind, body, scope, depth, *options, ragged=0.2):
        inner, loops = dict(scope), []
        for _ in range(1 if kind.startswith("arg") else self.pick([1, 1, 1, 2])):
            size = span = self.pick([*SIZES, *SIZES, "2", "3", "H", "p"])
            if self.grouped and not kind.startswith("arg") and self.often(0.2):
                size = span = GROUP
            elif inner and self.often(ragged):
                edge = f"clamp({self.subscript(inner, size)}, 0, {size})"
                span = self.pick([f"range(0, {edge})", f"range({edge}, {size})"])
            inner[index := self.fresh(inner)] = size
            loops.append(f"for {index} in {span}")
        condition = f" if {self.bool(inner, 0)}" if self.often(0.3) else ""
        terms = f"({body(inner, depth - 1)} {' '.join(loops)}{condition})"
        return f"{kind}({', '.join([terms, *options])})" if options else kind + terms

    def reduces(self, scope, depth, share):
        return depth > 0 and len(scope) < 4 and self.often(share)

    def float(self, scope, depth):
        if self.reduces(scope, depth, 0.35):
            kind = self.pick(["sum", "sum", "sum", "mean", "max", "min", "logsumexp", "prod"])
            options = ["default=0.25"] * (kind not in ("sum", "prod") or self.often(0.1))
            options += ['ties="first"'] * (kind in ("max", "min") and self.often(0.4))
            if kind in ("max", "min") and self.often(0.3):
                return self.reduction(kind, self.dot, scope, depth, *options, ragged=0.7)
            return self.reduction(kind, self.near_one if kind == "prod" else self.float, scope, depth, *options)
        if depth <= 0 or self.often(0.15):
            return self.read("float", scope)
        a, b = self.float(scope, depth - 1), self.float(scope, depth - 1)
        if self.often(0.15):
            return f"({a} if {self.bool(scope, depth - 1)} else {b})"
        if self.often(0.04):
            indices = [f"*{index}" if size == GROUP else index for index, size in scope.items() if self.often(0.8)]
            drawn = f"random({', '.join([self.pick(['p', '-7', self.read('int', scope)]), *indices])})"
            return self.pick([f"({a} if {drawn} < 0.7 else 0)", f"({a} * {drawn})"])
        if self.often(0.04):
            return f"cast({a}, {self.pick(['dtype(x)', 'dtype(v)', 'float16', 'bfloat16', 'float64', 'float8_e5m2'])})"
        if self.often(0.05):
            return self.pick(ROOTS).format(a, b)
        if self.often(0.05):
            return f"({a} * {self.pick([self.int, self.bool])(scope, 1)} / 4)"
        return self.pick(SMOOTH + OTHERS + KINKED + CHOSEN + GUARDED + PAIRS * 4).format(a, b)

    def dot(self, scope, depth):
        """Its last bits depend on the order of the sum, and the gradient of a maximum must find it again."""
        return self.reduction("sum", lambda inner, _: f"{self.varying(inner)} * {self.varying(inner)}", scope, depth)

    def near_one(self, scope, depth):
        return f"1 + tanh({self.float(scope, depth)}) / 16"

    def int(self, scope, depth):
        if self.reduces(scope, depth, 0.4):
            kind = self.pick(["sum", "max", "min", "argmax", "argmin"])
            body = self.float if kind.startswith("arg") and self.often(0.5) else self.int
            return self.reduction(kind, body, scope, depth, *["default=-1"] * (kind != "sum"))
        if depth <= 0 or self.often(0.2):
            return self.pick(_plain(scope)) if _plain(scope) and self.often(0.5) else self.read("int", scope)
        if self.often(0.1):
            return f"int({self.pick(['', 'trunc'])}({self.float(scope, 0)} * 3))"
        if self.often(0.04):
            return f"cast({self.int(scope, depth - 1)} * 40, {self.pick(['dtype(k)', 'int8', 'uint8'])})"
        if self.often(0.1):
            return self.pick(FRACTIONS).format(self.read("int", scope))
        if self.often(0.3):
            return self.pick(ROUNDED).format(self.int(scope, depth - 1), n=self.pick([-3, 2, 3, 4, "p"]))
        return self.pick(WHOLE + POWERS + BITS).format(self.int(scope, depth - 1), self.int(scope, depth - 1))

    def bool(self, scope, depth):
        if self.reduces(scope, depth, 0.3):
            return self.reduction(self.pick(["any", "all"]), self.bool, scope, depth)
        if depth > 0 and self.often(0.5):
            joined = self.pick(["({} and {})", "({} or {})", "({} and not {})", "({} ^ {})", "({} | ~{})"])
            return joined.format(self.bool(scope, depth - 1), self.bool(scope, depth - 1))
        if self.often(0.5):
            return f"({self.subscript(scope, 'A')} {self.pick(['<', '>=', '==', '!='])} {self.int(scope, 0)})"
        test = self.pick(["> 0.1", "> 0.1", "!= 0.1", "!= gain / 7"])  # float32 holds neither number
        return self.read("bool", scope) if self.often(0.5) else f"({self.read('float', scope)} {test})"


def _plain(scope):
    return [index for index, size in scope.items() if size != GROUP]


def _element(source, subscripts):
    return f"{source}[{', '.join(subscripts)}]" if subscripts else source
