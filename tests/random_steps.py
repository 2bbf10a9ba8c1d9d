"""Random legal specs with recurrences, prefix reductions and orders, each a function of its seed."""

import random

from spec_files import spec_text

STEPS = "T"
# 0, 1, and the edges of a stretch, of a run that is counted, and of tiles.
STEP_COUNTS = (0, 1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 129, 255, 257, 1025)
INPUTS = "x: float[A, T, B]; g: float[A, T, B]; v: float[A, B] = 0.5; w: float[B, B]; k: int[A, T]; m: bool[A, T]"
X, G, K, M = "x[a, t, b]", "g[a, t, b]", "k[a, t]", "m[a, t]"
# No step lets the state, or an error in it, grow fast. `{0}` and `{1}` are earlier values.
AFFINE = (f"{G} * {{0}} + {X}", f"{{0}} + {X}", f"(0 if {M} else {G} * {{0}}) + {X}", f"{X} - {{0}} * gain / 2")
AFFINE += (f"{{0}} * {G}", f"({{0}} + {X}) / (2 + {G})", f"{{0}} + {X} if {M} else {{0}}")
OTHERS = (f"tanh({G} * {{0}} + {X})", f"max({{0}}, {X})", f"min({{0}} + {G}, {X})", f"relu({{0}} / 2 + {X})")
OTHERS += (f"({{0}} - {{1}}) * {G} / 3 + {X}", f"sin({{0}}) * sigmoid({{1}}) / 2 + {X}", f"detach({{0}}) / 2 + {X}")
WHOLE = (f"{{0}} + {K}", f"({{0}} * 31 + {K}) % 1009", f"max({{0}}, {K})", f"{{0}} + 1 if {M} else 0", "{0} ^ {1} + t")
TRUTHS = (f"{{0}} ^ {M}", f"{{0}} or {X} > 1", f"not {{0}} and ({M} or {{1}})")
SPANS = ("range(0, t + 1)", "range(0, t)", "range(t, T)", "range(t + 1, T)", "range(0, max(t - 1, 0))")
SPANS += ("T if s <= t", "T if s > t", "T if s < t and m[a, s]", "range(0, t + 1) if m[a, s]", "range(1, t + 1)")
SPANS += ("range(0, min(t + p, T))", "T if s >= t and s < k[a, t]", "range(0, T - t)", "T if t - p < s <= t")


def has_steps(seed):
    return seed % 4 == 1


class StepWriter:
    """Every tensor that it defines has the axes of `x`, so any part can read those before it."""

    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.pick = self.chance.choice
        self.lines, self.floats, self.outputs = [], ["x"], []

    def often(self, share):
        return self.chance.random() < share

    def text(self):
        for number in range(self.pick([1, 1, 2, 2, 3])):
            self.pick([self.recurrence] * 4 + [self.prefix] * 2 + [self.order] * 2 + [self.grid])(f"h{number}")
        kept = [name for name in self.floats[1:-1] if self.often(0.3)]
        self.outputs += [f"{name}: float[A, T, B]" for name in kept]
        self.ending(self.floats[-1])
        values = self.pick(["normal(0, 1)", "normal(0, 1)", "choice(-1, 0, 0.5, 2)"])  # ties
        gates = self.pick(["uniform(-1, 1)", "uniform(0, 1)", "choice(0, 0, 0.5, 1)"])
        keys = {
            "params": "p: int = 2; gain: float = 0.75",
            "require": "- p >= 1",
            "static": self.pick(["[]", "[]", "[B]", "[p]", "[A, T, B, p]"]),
            "backward": "[x, g, v, w]",
            "draw": f"x: {values}; g: {gates}; w: uniform(-1, 1); k: integers(-1, T + 1)",
        }
        return spec_text("\n".join(self.lines), INPUTS, "; ".join(self.outputs), **keys)

    def ending(self, name):
        axes, line = self.pick(
            [
                *[("A, T, B", f"y[a, t, b] = {name}[a, t, b]")] * 3,
                ("A, T", f"y[a, t] = sum({name}[a, t, b] * v[a, b] for b in B)"),
                ("A, B", f"y[a, b] = pad({name}, 0)[a, {self.pick(['T - 1', '0', 'p', 'pad(k, 0)[a, 0]'])}, b]"),
                ("A, B", f"y[a, b] = sum({name}[a, t, b] for t in T if m[a, t])"),
                ("B", f"y[b] = max(({name}[a, t, b] for a in A for t in T), default=0)"),
                ("A, T, B", f"y[a, t, b] = {name}[a, t, b] * pad({name}, 1)[a, t {self.pick('+-')} 1, b]"),
            ]
        )
        self.lines.append(line)
        self.outputs.append(f"y: float[{axes}]")

    def source(self, text):
        return text.replace("x[", self.pick(self.floats[-2:]) + "[")

    def earlier(self, name, reverse, fills, column="b"):
        lag, fill = self.pick([1] * 8 + [2, 3, "p"]), self.pick(fills)
        at = f"t {'+' if reverse else '-'} {lag}"
        if self.often(0.04):
            return f"({name}[a, {K}, {column}] if {f't < {K} < T' if reverse else f'0 <= {K} < t'} else {fill})"
        if "[" in fill or self.often(0.3):
            return f"({name}[a, {at}, {column}] if {f'{at} < T' if reverse else f'{at} >= 0'} else {fill})"
        return f"pad({name}, {fill})[a, {at}, {column}]"

    def across(self, name, reverse):
        """An earlier value that takes in other elements, or other steps."""
        old, before = self.earlier(name, reverse, ["0.0"], "c"), "range(t + 1, T)" if reverse else "range(0, t)"
        return self.pick(
            [
                f"(sum(w[b, c] * {old} for c in B) / (B + 1))",
                f"(max(({old} + w[c, b] for c in B), default=0) / 2)",
                f"(logsumexp({old} for c in B) / 2 if {M} else 0)",
                f"pad({name}, 0.0)[a, t {'+' if reverse else '-'} 1, b {self.pick('+-')} 1]",
                f"mean(({name}[a, s, b] for s in {before}), default=0)",
                f"pad({name}, 0.0)[a, t {'+' if reverse else '-'} 1, argsort({old} for c in B)[b]]",
            ]
        )

    def recurrence(self, name):
        reverse, names = self.often(0.3), [name, f"{name}b"][: self.pick([1, 1, 2])]
        self.lines.append(f"for t in {'reversed(T)' if reverse else 'T'}:")
        for at, own in enumerate(names):
            reads = [self.earlier(self.pick([own, *names]), reverse, ["0.0", "0.0", "1.0", "v[a, b]"]) for _ in "01"]
            reads[0] = self.across(self.pick(names), reverse) if self.often(0.2) else reads[0]
            value = self.source(self.pick(AFFINE + OTHERS)).format(*reads)
            value = f"({value}) / 2 + {name}[a, t, b] / 4" if at and self.often(0.6) else value
            self.lines.append(f"    {own}[a: A, t, b: B] = {value}")
        if self.often(0.25):
            dtype, forms, fills = self.pick([("int", WHOLE, ["0", "3"]), ("bool", TRUTHS, ["False", "True"])])
            value = self.pick(forms).format(*(self.earlier(f"{name}n", reverse, fills) for _ in "01"))
            self.lines.append(f"    {name}n[a, t, b] = {value}")
            self.outputs.append(f"{name}n: {dtype}[A, T, B]")
        self.floats += names

    def grid(self, name):
        """Two loops, of which the inner may run either way, and may look ahead in the row before."""
        turned = [self.often(0.3) for _ in "tb"]
        t, b = (f"{index} {'+' if reverse else '-'} 1" for index, reverse in zip("tb", turned, strict=True))
        places = self.chance.sample([f"{t}, b", f"t, {b}", f"{t}, {b}", f"{t}, b + 1"], 2)
        reads = [f"pad({name}, 0.5)[a, {place}]" for place in places]
        value = self.source(self.pick([*OTHERS[4:6], f"min({{0}}, {{1}}) / 2 + {X}"])).format(*reads)
        outer, inner = (f"reversed({size})" if reverse else size for size, reverse in zip("TB", turned, strict=True))
        self.lines += [f"for t in {outer}:", f"    for b in {inner}:", f"        {name}[a: A, t, b] = {value}"]
        self.floats.append(name)

    def prefix(self, name):
        kind = self.pick(["sum", "sum", "prod", "max", "min", "logsumexp", "mean"])
        terms = ["g[a, s, b]", "1 + tanh(x[a, s, b]) / 16"]
        terms = (
            terms if kind == "prod" else ["x[a, s, b]", "x[a, s, b]", "x[a, s, b] * g[a, s, b]", "x[a, s, b] * v[a, b]"]
        )
        options = ", default=0.25" * (kind not in ("sum", "prod") or self.often(0.2))
        options += ', ties="first"' * (kind in ("max", "min") and self.often(0.3))
        elements = f"{self.source(self.pick(terms))} for s in {self.pick(SPANS)}"
        self.lines.append(f"{name}[a: A, t: T, b: B] = {kind}(({elements}){options})")
        self.floats.append(name)

    def order(self, name):
        keys = ["x[a, s, b]", "x[a, s, b]", "-abs(x[a, s, b])", "k[a, s] % 3", "m[a, s]", "g[a, s, b] * -0.0"]
        keys += ["(nan if m[a, s] else x[a, s, b])", "(inf * g[a, s, b] if m[a, s] else -inf)", "k[a, s] << 61"]
        span = self.pick(["T"] * 5 + ["T if m[a, s]", "T if s < pad(k, 0)[a, 0]", "range(0, t + 1)"])
        place = self.pick(["t", "t", "t", "t // 2", "0", *["T - 1 - t", f"clamp({K}, 0, T - 1)"] * (span[0] == "T")])
        options = ", descending=True" * self.often(0.5) + ", default=-1" * (" if " in span)
        order = f"argsort(({self.pick(keys)} for s in {span}){options})[{place}]"
        source = self.pick(self.floats[-2:])
        self.lines.append(f"{name}n[a: A, t: T, b: B] = {order}")
        self.lines.append(
            f"{name}[a, t, b] = {f'pad({source}, 0)' if ' if ' in span else source}[a, {name}n[a, t, b], b]"
        )
        self.outputs += [f"{name}n: int[A, T, B]"] * self.often(0.5)
        self.floats.append(name)
