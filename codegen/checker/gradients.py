"""Checks of the gradient formulas themselves. No kernel is involved."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from codegen.checker.expected import Expected, Verdict, as_compared, combine, gradient_of, gradient_views
from codegen.checker.inputs import round_to
from codegen.host.call import Call
from codegen.ir.nodes import Expr, Load, Type, args_of
from codegen.ir.op import Op
from codegen.ir.walk import replace as replace_nodes
from codegen.ir.walk import rewrite
from codegen.reference import MARGIN, Array, Value, estimate_op, run_op

STEPS = (1e-4, 1e-5, 1e-6, 1e-7, 1e-8)  # a longer step may cross a kink, and a shorter one drowns in rounding
AGREEMENT = 1e-6
JITTER = 1e-3  # moves inputs off the kinks that a `draw` may put them on
KINK_STEP, KINK = 1e-7, 0.01  # over so short a step, only a kink changes the slope by that share
_FROZEN = "frozen."
_UNSETTLED = Verdict("skipped", "the differences cross kinks until rounding hides them; `draw` can spread the inputs")
_OUT_OF_DOMAIN = "nothing is finite; `draw` can put the inputs in the formula's domain"


def freeze(op: Op) -> Op:
    """The op with a second copy of each input, which is what everything under `detach` reads."""

    def to_copy(node: Expr) -> Expr:
        return replace(node, tensor=_FROZEN + node.tensor.removeprefix(_FROZEN)) if isinstance(node, Load) else node

    def frozen(root: Expr) -> Expr:
        """A free index stays the one that is bound outside, even if its extent reads a tensor."""
        own = {rewrite(index, to_copy): index for index in root.free}
        return replace_nodes(rewrite(root, to_copy), own)

    def under_detach(node: Expr) -> Expr:
        if args_of(node, "cast") and node.type == Type.FLOAT:  # it has slope 1, so its rounding is a constant
            return node.children[1] + frozen(node - node.children[1])
        return frozen(node) if args_of(node, "detach") else node

    copies = [replace(each.map(lambda e: rewrite(e, to_copy)), name=_FROZEN + each.name) for each in op.definitions]
    live = [each.map(lambda e: rewrite(e, under_detach)) for each in op.definitions]
    inputs = [replace(tensor, name=_FROZEN + tensor.name) for tensor in op.inputs]
    return replace(op, inputs=(*op.inputs, *inputs), definitions=(*copies, *live))


def finite_differences(call: Call, drawn: Mapping[str, Array], derived: Op, seed: int = 0) -> Verdict:
    """Holds the gradient op `derived` against the slope of the forward along a random direction in each input."""
    generator = np.random.default_rng(seed)
    names = [name for name in call.op.differentiable if name in drawn]
    arrays = {**drawn, **{n: drawn[n].astype(np.float64) + JITTER * generator.random(drawn[n].shape) for n in names}}
    outputs = {tensor.name: "float64" for tensor in call.op.outputs if tensor.type == Type.FLOAT}
    base = estimate_op(call.op, arrays, call.symbols, outputs, "float64")
    finite = {name: np.isfinite(each.value) for name, each in base.items()}
    drawn_weights = {name: generator.standard_normal(mask.shape) for name, mask in finite.items()}
    arrays |= {_FROZEN + name: array for name, array in arrays.items()}
    frozen = freeze(call.op)

    def moved(name: str, by: Array) -> Mapping[str, Array]:
        return run_op(frozen, {**arrays, name: arrays[name] + by}, call.symbols, outputs)

    def smooth(name: str) -> dict[str, Array]:
        """The elements whose slope is the same on both sides. Jitter cannot move a rounded value off a bound."""
        move = KINK_STEP * generator.standard_normal(arrays[name].shape)
        up, down = moved(name, move), moved(name, -move)
        with np.errstate(all="ignore"):
            bends = {y: abs(up[y] + down[y] - 2 * base[y].value) - 4 * MARGIN * base[y].error for y in outputs}
            return {y: finite[y] & ~(bends[y] > KINK * abs(up[y] - down[y])) for y in outputs}

    def gradients_of(used: Mapping[str, Array]) -> Mapping[str, Array]:
        return run_op(derived, arrays | {f"d_{y}": drawn_weights[y] * used[y] for y in outputs}, call.symbols)

    def check(name: str, used: Mapping[str, Array], gradients: Mapping[str, Array]) -> Verdict:
        weights = {y: drawn_weights[y] * used[y] for y in outputs}
        noise = MARGIN * float(np.sqrt(sum(np.sum((weights[y] * base[y].error) ** 2) for y in outputs)))

        def slope(move: Array, step: float) -> float:
            there = moved(name, step * move)
            with np.errstate(all="ignore"):
                rises = [np.sum((there[y] - base[y].value) * weights[y], where=used[y]) for y in outputs]
                return float(sum(rises) / step)

        found = gradients[f"d_{name}"].reshape(arrays[name].shape)
        defined = np.isfinite(found)
        if not defined.all() and all(mask.all() for mask in finite.values()):
            return Verdict("failed", f"d_{name} is not finite, though every output is")
        if not defined.any() and found.size:
            return Verdict("skipped", _OUT_OF_DOMAIN)
        move = generator.standard_normal(found.shape) * defined
        terms = (np.where(defined, found, 0) * move).ravel()
        claimed, scale = float(terms.sum()), float(np.linalg.norm(terms))
        slopes: list[float] = []
        bend = 0.0
        for step in STEPS:
            if slopes and noise / step > max(scale, abs(slopes[-1])) * AGREEMENT**0.5:
                if abs(slopes[-1] - claimed) < bend:
                    return _UNSETTLED
                break
            ahead, behind = slope(move, step), slope(move, -step)
            slopes.append((ahead + behind) / 2)
            bend = abs(ahead - behind)
            if abs(slopes[-1] - claimed) <= AGREEMENT * scale + noise / step:
                if scale and noise / step > scale * AGREEMENT**0.5:
                    return Verdict("skipped", f"rounding hides the slope along {name}")
                return Verdict(compared=int(defined.sum()), excluded=int(np.sum(~defined)))
        measured = ", ".join(f"{each:.9g}" for each in slopes)
        return Verdict("failed", f"along a random direction d_{name} gives {claimed:.9g}, and differences {measured}")

    def check_off_kinks(name: str) -> Verdict:
        if (verdict := check(name, finite, of_all)).status != "failed" and verdict is not _UNSETTLED:
            return verdict
        used = smooth(name)
        if all(np.array_equal(used[y], finite[y]) for y in outputs):
            return verdict
        again = check(name, used, gradients_of(used))
        lost = [y for y in outputs if 2 * np.sum(used[y]) < np.sum(finite[y])]
        if lost and again.status != "failed":
            return Verdict("skipped", f"most of {lost[0]} sits on a kink along {name}; `draw` can move it")
        return again

    if not any(mask.size for mask in finite.values()):
        return Verdict("skipped", "the outputs are empty")
    if not any(mask.any() for mask in finite.values()):
        return Verdict("skipped", _OUT_OF_DOMAIN)
    of_all = gradients_of(finite)
    return combine(map(check_off_kinks, names))


def written_against_derived(call: Call, arrays: Mapping[str, Array]) -> Verdict:
    """The two may differ as two float32 evaluations would, since people write constants to that many digits."""
    views = gradient_views(call)
    dtypes = dict.fromkeys(views, "float32")
    written, derived = (
        estimate_op(as_compared(gradient_of(call.op, d), call), arrays, call.symbols, dtypes, "float32")
        for d in (False, True)
    )
    both = {n: Value(d.value, d.error + written[n].error, d.doubt | written[n].doubt) for n, d in derived.items()}
    expected = Expected({name: view._replace(dtype="float32") for name, view in views.items()}, both, "float32")
    return expected.compare({n: round_to(each.value, "float32").reshape(views[n].shape) for n, each in written.items()})
