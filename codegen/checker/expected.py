"""The reference's results for one call, and the judging of other results against them."""

import functools
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from codegen.algebra.folds import backward_in_folds
from codegen.autodiff.adjoint import gradient
from codegen.autodiff.passes import passes
from codegen.checker.inputs import round_to
from codegen.checker.report import Status
from codegen.host.call import Call
from codegen.host.views import View
from codegen.ir.dtypes import ALL_FLOATS, HALVES, SHORT_FLOATS
from codegen.ir.evaluate import evaluate
from codegen.ir.nodes import Apply, Const, Expr, Rule, Type
from codegen.ir.op import Op
from codegen.ir.primitives import PRIMITIVES
from codegen.ir.walk import rewrite
from codegen.reference import MARGIN, Array, Value, estimate_op

MOST_EXCLUDED = 0.5  # of a tensor's elements; past that, agreeing on the rest says too little
_STEP = 2**20  # elements compared at a time
_WHAT_TO_DO = (
    "so this case cannot tell right from wrong\n"
    "`draw` can spread the inputs; `1 / 2` in place of 0.5 keeps a position exact; and adding 1e-3 inside `int` or "
    "`floor` keeps a logarithm or a root off whole numbers"
)


@dataclass(frozen=True)
class Verdict:
    status: Status = "passed"
    detail: str = ""
    compared: int = 0
    excluded: int = 0
    worst: float = 0.0


def combine(verdicts: Iterable[Verdict]) -> Verdict:
    """The first of the gravest, with the counts of all."""
    each = [Verdict(), *verdicts]
    return replace(
        max(each, key=lambda verdict: ("passed", "skipped", "failed").index(verdict.status)),
        compared=sum(verdict.compared for verdict in each),
        excluded=sum(verdict.excluded for verdict in each),
        worst=max(verdict.worst for verdict in each),
    )


@dataclass(frozen=True)
class Expected:
    views: Mapping[str, View]  # for their shapes and dtypes
    values: Mapping[str, Value]
    real: str

    @property
    def conclusive(self) -> bool:
        return all(not each.value.size or np.mean(each.doubt) <= MOST_EXCLUDED for each in self.values.values())

    def compare(self, results: Mapping[str, Array]) -> Verdict:
        return combine(self._compare(name, results.get(name)) for name in self.views)

    def _compare(self, name: str, found: Array | None) -> Verdict:
        view, wanted = self.views[name], self.values[name]
        if found is None:
            return Verdict("failed", f"{name} is missing")
        if (found.shape, found.dtype.name) != (view.shape, view.dtype):
            return Verdict("failed", f"{name} is {found.dtype}{list(found.shape)}, not {view.dtype}{list(view.shape)}")
        columns = [np.broadcast_to(part, wanted.value.shape).flat for part in wanted]
        got = found.reshape(-1)
        wrong, excluded, worst, first = 0, 0, 0.0, ""
        for start in range(0, found.size, _STEP):
            value, error, doubt = (column[start : start + _STEP] for column in columns)
            right, used, slack = self._judge(got[start : start + _STEP], value, error, view.dtype)
            bad = np.flatnonzero(~right & ~doubt)
            wrong, excluded = wrong + bad.size, excluded + int(doubt.sum())
            worst = max(worst, float(np.max(used, where=~doubt, initial=0)))
            if bad.size and not first:
                at = bad[0]
                place = ", ".join(str(each) for each in np.unravel_index(start + at, view.shape))
                first = f"{name}[{place}] is {got[start + at].item()!r}, but should be {value[at].item()!r}"
                first += f" ± {slack[at]:.2g}" * bool(slack[at])
        verdict = Verdict(compared=found.size - excluded, excluded=excluded, worst=worst)
        if wrong:
            return replace(verdict, status="failed", detail=f"{first}; {wrong} of {found.size} elements are wrong")
        if excluded > MOST_EXCLUDED * found.size:
            detail = f"{excluded} of the {found.size} elements of {name} hang on near-ties, {_WHAT_TO_DO}"
            return replace(verdict, status="skipped", detail=detail)
        return verdict

    def _judge(self, got: Array, value: Array, error: Array, dtype: str) -> tuple[Any, Any, Any]:
        """Which elements are right, the share of its tolerance that each one uses, and that tolerance."""
        if dtype not in ALL_FLOATS:
            stored = got.view(np.uint8) if dtype == "bool" else got
            return stored == round_to(value, dtype), np.zeros(got.size), np.zeros(got.size)
        with np.errstate(all="ignore"):
            slack = MARGIN * np.maximum(error, np.finfo(self.real).smallest_normal)
            got = got.astype(np.float64)
            low, high = (_stored(value + sign * slack, dtype, sign * np.inf) for sign in (-1, 1))
            right = ((low <= got) & (got <= high)) | (np.isnan(value) & np.isnan(got))
            used = np.abs(got - value) / np.maximum(slack, np.maximum(high - value, value - low))
        # The last rounding to 16 bits uses all of a tolerance that is narrower than itself, which says nothing.
        return right, np.where(np.isfinite(used) & (~right | (dtype == self.real)), used, 0), slack


def _stored(bound: Array, dtype: str, outwards: float) -> Array:
    """A float64 reaches 16 bits directly or through float32. The two differ where float32 rounds it onto a tie."""
    if dtype in HALVES:
        single = np.asarray(bound, np.float32)
        bound = np.where((bound - single) * outwards > 0, np.nextafter(single, np.float32(outwards)), single)
    return round_to(bound, dtype).astype(np.float64)


@functools.lru_cache(maxsize=256)
def gradient_of(op: Op, derived: bool) -> Op:
    """The same for every case of a spec, and often dearer than the reference's run of it."""
    return gradient(op, derived) if not derived or op.written_backward or op.written_calls else gradient_of(op, False)


def gradient_views(call: Call, absent: Collection[str] = ()) -> dict[str, View]:
    passed = [name for name in call.op.differentiable if name in call.inputs]
    return {f"d_{name}": call.inputs[name] for name in passed if f"d_{name}" not in absent}


def arithmetic(call: Call) -> str:
    return call.op.real({name: view.dtype for name, view in call.inputs.items()})


def as_compared(op: Op, call: Call) -> Op:
    """With each literal or param that data is compared with as float32 holds it. To equal one is then no near-tie."""

    def rounded(side: Expr) -> Expr:
        is_number = side.on_host and side.type == Type.FLOAT
        return Const(float(round_to(evaluate(side, call.symbols), "float32"))) if is_number else side

    def change(node: Expr) -> Expr:
        compares = isinstance(node, Apply) and not node.on_host and PRIMITIVES[node.function].rule == Rule.COMPARE
        return node.with_children([*map(rounded, node.children)]) if compares else node

    if arithmetic(call) != "float32":
        return op
    return replace(op, definitions=tuple(each.map(lambda root: rewrite(root, change)) for each in op.definitions))


def expect(call: Call, arrays: Mapping[str, Array], direction: str, absent: Collection[str] = ()) -> Expected:
    """The outputs for "forward". For "backward", the gradients of the inputs that were passed, less those `absent`."""
    op = call.op if direction == "forward" else gradient_of(call.op, False)
    views = call.outputs if direction == "forward" else gradient_views(call, absent)
    real = call.binding.dtype_of("wide")
    dtypes = {name: view.dtype for name, view in views.items()}
    values = estimate_op(as_compared(op, call), arrays, call.symbols, dtypes, real)
    rounds_factors = call.op.precision == "tf32" or any(view.dtype in SHORT_FLOATS for view in call.inputs.values())
    if rounds_factors and (forward := passes(call.op).forward).pairwise:
        # The kernels round the weights of the pairs, and the backward reads a result that was made of those.
        folded = forward if direction == "forward" else _folded_gradient(forward)
        for name, found in estimate_op(as_compared(folded, call), arrays, call.symbols, dtypes, real).items():
            values[name] = values[name]._replace(error=np.maximum(values[name].error, found.error))
    return Expected(views, values, real)


@functools.lru_cache(maxsize=256)
def _folded_gradient(forward: Op) -> Op:
    """The same for every case of a spec."""
    return backward_in_folds(gradient(forward), forward)
