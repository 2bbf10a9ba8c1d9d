"""One contender on one row. This runs in workers, which keep what they compiled until it has been timed."""

import contextlib
import fcntl
import functools
from dataclasses import asdict

import torch

import codegen
from benchmarks import files
from benchmarks.cells import gpu_lock, prepare_inductor
from benchmarks.formulas import peers
from benchmarks.formulas.inputs import arranged
from benchmarks.formulas.peers import Peer
from benchmarks.formulas.rows import OURS, contenders_of
from benchmarks.row_benchmark import REPEATED, SLOW, RowBenchmark
from benchmarks.rows import Row
from benchmarks.suites import Cell, Suite, kernel_times
from codegen.ir.dtypes import SHORT_FLOATS
from codegen.tuner.arrays import relative_error
from codegen.tuner.benchmark import SECONDS, Function, Tensors, Times, measure_limit, tolerance_for
from codegen.tuner.card import Card

HOPELESS = 5e6  # microseconds
# TF32 has 10 bits, and CTC's logarithms reach thousands, which leaves float32 as few for their differences.
# In YOLO's loss a last bit can decide between two anchors, and each such choice moves the gradient.
# In GRPO's it decides whether a token is clipped, and in `edge_conv` which edge is largest. On those two, PyTorch's
# float32 is as far from its float64 as ours is.
TOLERANCES = {"linear_tf32": 2e-3, "ctc_loss": 2e-3, "yolo_loss": 2e-2, "group_policy_loss": 2e-3, "edge_conv": 2e-3}

_compiled: set[tuple[Row, str]] = set()  # by this process


class FormulaBenchmark(RowBenchmark):
    def __init__(self, card: Card, row: Row, most_sets: int | None = None) -> None:
        super().__init__(card, row, most_sets)
        self._row = row
        torch.backends.cuda.matmul.allow_tf32 = row.op == "linear_tf32"
        dtypes = (view.dtype for view in self._call.outputs.values())
        self.tolerance = max(self.tolerance, tolerance_for(dtypes), TOLERANCES.get(row.op, 0))
        for seed, tensors in enumerate(self._sets):
            for name, values in arranged(row, tensors, seed).items():
                tensors[name].detach().copy_(values)

    @functools.cached_property
    def reference(self) -> Tensors:
        """The twin's results: in float32 for a 16-bit row, and else in float64."""
        wide = torch.float32 if self._row.dtype in SHORT_FLOATS else torch.float64
        tensors = {
            name: each.detach().to(wide).requires_grad_(each.requires_grad) if each.is_floating_point() else each
            for name, each in self._sets[0].items()
        }
        searching, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, False
        try:
            return {name: each.detach() for name, each in self._both(peers.twin(self._row), tensors).items()}
        finally:
            torch.backends.cudnn.benchmark = searching

    def admit(self, peer: Peer) -> Function:
        """After this the inputs may suit that peer alone."""
        for tensors in self._sets:
            tensors.update(peer.repack(tensors) if peer.repack else {})
        return peer.function

    def errors(self, peer: Peer, found: Tensors) -> dict[str, float]:
        """Of an order, it is the count of wrong places, since a few would vanish in a norm."""
        errors = {}
        for name, result in (peer.restore(found, self._sets[0]) if peer.restore else found).items():
            expected, is_order = self.reference[name], self._row.family == "steps" and not result.is_floating_point()
            errors[name] = float((result != expected).sum()) if is_order else relative_error(result, expected)
        return {name: min(error, 1e30) for name, error in errors.items()}

    def once(self, function: Function) -> tuple[Tensors, Times]:
        """The results and the times of a single call, with the host's share."""
        tensors, found, spans = self._sets[0], dict[str, torch.Tensor](), list[float]()

        def both() -> None:
            spans.append(self._card.once(lambda: found.update(self._forward(function, tensors))))
            spans.append(self._card.once(lambda: found.update(self._backward(found, tensors, False))))

        peak = self._card.peak_bytes(both)
        forward, backward = spans
        times = (
            Times(forward, backward, forward + backward, peak) if self._wanted else Times(forward, None, forward, peak)
        )
        return {name: each.detach() for name, each in found.items()}, times

    def refined(self, function: Function, rough: Times, waits: bool) -> Times:
        """The backward is not timed alone, and a call that is slow or that waits is not put in a graph."""
        if waits:
            return min((self.once(function)[1] for _ in range(10)), key=lambda times: times.both)
        if SLOW < rough.both < REPEATED:
            rough = min((self.once(function)[1] for _ in range(2)), key=lambda times: times.both)
        if rough.both > SLOW:
            return rough
        forward = self._card.time([functools.partial(self._forward, function, each) for each in self._sets], SECONDS)
        if not self._wanted:
            return Times(forward, None, forward, rough.peak_bytes)
        both = self._card.time([functools.partial(self._both, function, each) for each in self._sets], SECONDS)
        return Times(forward, both - forward, both, rough.peak_bytes)


@functools.cache
def _contender(row: Row, name: str, emulate: bool) -> Peer:
    if name == "load":
        return Peer(codegen.load(row.job.path, tuned=False))
    if name in ("triton", "cuda"):
        return Peer(codegen.load(row.job.path, target=name, emulate=emulate, tuned=False))
    if name == "file":
        return Peer(files.built_afresh(row.job.path, emulate))
    peer = peers.peer(row, name)
    if name == "eager":
        return peer
    prepare_inductor()
    return peer._replace(function=torch.compile(peer.function, dynamic=False))


def _on(card: Card, row: Row, name: str) -> Peer:
    return Peer(files.c_function_for(row, card)) if name == "c-api" else _contender(row, name, card.number is None)


def _missing(row: Row, name: str) -> Cell:
    try:
        if name not in OURS:
            peers.peer(row, name)
    except ImportError as error:
        return {"skipped": f"its library cannot be imported: {error}"}
    return {}


def _limit(card: Card, row: Row) -> float:
    """Microseconds for each pass to read and write its tensors once, at the rate of PyTorch's `add`."""
    return 1e6 * sum(map(row.job.fewest_bytes, row.stages)) / measure_limit(card, ())


def warm(card: Card, row: Row, name: str) -> Cell:
    """Loads the reference's libraries, and compiles by running. Eager waits, since cuDNN's search needs a quiet GPU."""
    if skipped := _missing(row, name):
        return skipped
    if row.family in ("products", "any"):  # the others use no cuDNN, and their twins would fill the shared card
        with contextlib.suppress(torch.OutOfMemoryError), gpu_lock(fcntl.LOCK_SH):
            assert FormulaBenchmark(card, row, most_sets=1).reference
        card.release()
        if name == "eager":
            return {}
    # The workers share the card now, and each will have it alone.
    with contextlib.suppress(torch.OutOfMemoryError):
        benchmark = FormulaBenchmark(card, row, most_sets=1)
        benchmark.results(function := benchmark.admit(_on(card, row, name)))
        _compiled.add((row, name))
        if name in OURS and (time := benchmark.once(function)[1].both) > HOPELESS:
            return {"failure": f"gave up: a call took {time / 1e6:.0f} s on the shared card"}
    return {}


def measure(card: Card, row: Row, name: str) -> Cell:
    if skipped := _missing(row, name):
        return skipped
    limit = {"limit": _limit(card, row)} if row.op == "linear_recurrence" and name in OURS else {}
    benchmark, peer = FormulaBenchmark(card, row), _on(card, row, name)
    assert benchmark.reference  # before the inputs are repacked
    function = benchmark.admit(peer)
    if (row, name) not in _compiled:  # neither compiling nor cuDNN's search may count
        benchmark.results(function)
    found, rough = benchmark.once(function)
    errors = benchmark.errors(peer, found)
    result_bytes = sum(result.nbytes for result in found.values())
    del found, benchmark.reference
    card.release()
    times = benchmark.refined(function, rough, peer.waits)
    checked = {"errors": errors, "correct": max(errors.values()) <= benchmark.tolerance}
    described = {"library": peer.library, "waits": peer.waits}
    return asdict(times) | checked | described | limit | {"extra_bytes": max(times.peak_bytes - result_bytes, 0)}


def profile(card: Card, row: Row, name: str) -> Cell:
    benchmark = FormulaBenchmark(card, row, most_sets=1)
    function = benchmark.admit(_on(card, row, name))
    return kernel_times(card, lambda: benchmark.results(function), calls=1)


SUITE = Suite(contenders_of, OURS, (*OURS, "eager"), warm, measure, profile, 0.5, 50)
