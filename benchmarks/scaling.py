"""How build time grows with the input, and what it costs to refuse input past a limit: `python -m benchmarks.scaling`.

Each measurement is CPU time in a process of its own, so that it finds no caches and other work does not disturb it.
"""

import multiprocessing
import re
import resource
import tempfile
import textwrap
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

import click

from codegen.build.files import render
from codegen.cli.reporting import finish, json_option, table
from codegen.errors import SpecError
from codegen.frontend import read_spec

FACTOR = 10
SLACK = 1.5  # growth up to this much above the factor counts as linear: timings are noisy, and sorting is not free

Files = Mapping[str, str]  # each spec's text by its name


def _spec(formula: Iterable[str], outputs: Iterable[str] = ("y",), more: str = "") -> str:
    declared = "".join(f"  {name}: float[R, D]\n" for name in outputs)
    forward = textwrap.indent("\n".join(formula), "  ")
    inputs = "  x: float[R, D]\n  w: float[D]\n"
    return f"inputs:\n{inputs}outputs:\n{declared}forward: |\n{forward}\nbackward: [x, w]\n{more}"


def _chain(length: int) -> Files:
    steps = [f"t{n + 1}[r, d] = tanh(t{n}[r, d]) * w[d] + {n}" for n in range(length)]
    return {"op": _spec(["t0[r, d] = x[r, d]", *steps, f"y[r, d] = t{length}[r, d]"])}


def _expression(length: int) -> Files:
    return {"op": _spec(["y[r, d] = " + " + ".join(f"tanh(x[r, d] + {n}) * w[d]" for n in range(length))])}


def _outputs(length: int) -> Files:
    formula = [f"y{n}[r, d] = tanh(x[r, d] + {n}) * w[d]" for n in range(length)]
    return {"op": _spec(formula, [f"y{n}" for n in range(length)])}


def _reductions(length: int) -> Files:
    sums = [f"s{n}[r] = sum(tanh(x[r, d] + {n}) for d in D)" for n in range(length)]
    return {"op": _spec([*sums, f"y[r, d] = w[d] * ({' + '.join(f's{n}[r]' for n in range(length))})"])}


def _layers(length: int) -> Files:
    steps = [f"t{n + 1}[r, d] = t{n}[r, d] - mean(t{n}[r, k] * w[k] for k in D)" for n in range(length)]
    return {"op": _spec(["t0[r, d] = x[r, d]", *steps, f"y[r, d] = t{length}[r, d]"])}


def _specs(count: int) -> Files:
    return {f"op{n}": _spec([f"y[r, d] = tanh(x[r, d] + {n}) * w[d]"]) for n in range(count)}


SHAPES: dict[str, Callable[[int], Files]] = {
    "chain of temporaries": _chain,
    "one expression": _expression,
    "outputs": _outputs,
    "reductions side by side": _reductions,
    "reductions in a chain": _layers,
    "specs": _specs,
}


def _past_limits() -> dict[str, tuple[Files, str]]:
    """Input far past each limit, with the words that must refuse it. The spec to read comes first."""
    plain = ["y[r, d] = x[r, d]"]
    aliases = "".join(f"  a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
    helpers = [f"def f{n + 1}(v): return f{n}(v) + f{n}(v + 1)" for n in range(60)]
    doubling = ["def f0(v): return v", *helpers, "y[r, d] = f60(x[r, d])"]
    axes = ", ".join(f"A{n}" for n in range(5000))

    def using(depth: int, *formula: str) -> Files:
        users = {f"s{n}": _spec(formula, more="use: [NEXT]").replace("NEXT", f"s{n + 1}") for n in range(depth)}
        return users | {f"s{depth}": _spec(plain)}

    return {
        "64 MiB file": ({"op": _spec(plain, more="doc: " + "x" * 2**26)}, "256 KiB"),
        "aliases, 2^60 entries": ({"op": _spec(plain, more=f"tests:\n  a0: &a0 [x]\n{aliases}")}, "256 KiB"),
        "YAML 100,000 deep": ({"op": _spec(plain, more="doc: " + "[" * 10**5)}, "100 deep"),
        "brackets 100,000 deep": ({"op": _spec(["y[r, d] = " + "(" * 10**5 + "1" + ")" * 10**5])}, "100 deep"),
        "100,000 terms": ({"op": _spec(["y[r, d] = " + "1+" * 10**5 + "1"])}, "20,000 nodes"),
        "3,000 temporaries": (_chain(3000), "20,000 nodes"),
        "helpers, 2^60 nodes": ({"op": _spec(doubling)}, "20,000 nodes"),
        "`use`, 2^16 calls": (using(16, "t = NEXT(x, w)", "y = NEXT(t, w)"), "20,000 nodes"),
        "5,000 axes": ({"op": _spec(plain).replace("R, D", axes, 1)}, "8 axes"),
        "`use` 200 deep": (using(200, "y = NEXT(x, w)"), "16 specs deep"),
    }


@dataclass(frozen=True)
class Cost:
    reading: float  # CPU seconds in the frontend
    total: float
    mebibytes: float  # by which the process's peak memory grew
    written: int = 0  # characters of generated source
    refusal: str = ""


def _peak() -> float:
    """Unlike `ru_maxrss`, it does not start at the parent's peak."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def _build(paths: list[Path], warm_up: Path, patience: int) -> Cost:
    resource.setrlimit(resource.RLIMIT_CPU, (patience, patience))
    render(read_spec(warm_up))  # loads the templates
    start, before = time.process_time(), _peak()
    try:
        specs = [read_spec(path) for path in paths]
    except SpecError as error:
        spent = time.process_time() - start
        return Cost(spent, spent, _peak() - before, refusal=error.message)
    reading = time.process_time() - start
    written = sum(len(text) for spec in specs for text in render(spec).values())
    return Cost(reading, time.process_time() - start, _peak() - before, written)


def measure(files: Files, names: Iterable[str], patience: int) -> Cost | None:
    """Builds the named specs for every target. None if that takes more than `patience` CPU seconds."""
    with tempfile.TemporaryDirectory() as folder:
        paths = {name: Path(folder, f"{name}.yaml") for name in (*files, "warm_up")}
        for name, path in paths.items():
            path.write_text(files.get(name, "inputs:\n  x: float[]\noutputs:\n  y: float[]\nforward: y = x"))
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            try:
                return pool.submit(_build, [paths[name] for name in names], paths["warm_up"], patience).result()
            except BrokenProcessPool:
                return None


def _growth(name: str, small: Cost | None, large: Cost | None) -> tuple[list[str], bool]:
    if not (small and large) or large.refusal:
        return [name, *"-" * 5, large.refusal if large else "out of time"], False
    linear = large.total <= SLACK * FACTOR * small.total
    ratios = (large.total / small.total, large.reading / small.reading, large.written / small.written)
    cells = [f"{small.total:.2f}", f"{large.total:.2f}", *(f"{ratio:.1f}x" for ratio in ratios)]
    return [name, *cells, "linear" if linear else "NOT LINEAR"], linear


def _refusal(name: str, cost: Cost | None, words: str) -> tuple[list[str], bool]:
    if not cost or words not in cost.refusal:
        return [name, "-", "-", f"NOT REFUSED with `{words}`"], False
    return [name, f"{cost.total:.3f}", f"{cost.mebibytes:.0f}", words], True


@click.command(help=__doc__)
@click.option("--length", default=10, help=f"Lines, terms or specs at the usual size; the other is {FACTOR} times it.")
@click.option("--rows", default="", help="A regular expression that picks rows by name.")
@click.option("--patience", default=120, help="CPU seconds after which one measurement is given up.")
@json_option
def main(length: int, rows: str, patience: int, as_json: bool) -> None:
    costs: dict[str, list[Cost | None]] = {}
    growths, refusals = [], []
    for name, shape in SHAPES.items():
        if re.search(rows, name):
            costs[name] = [measure(files, files, patience) for files in (shape(length), shape(FACTOR * length))]
            growths.append(_growth(name, *costs[name]))
    for name, (files, words) in _past_limits().items():
        if re.search(rows, f"past the limit: {name}"):
            costs[name] = [measure(files, list(files)[:1], patience)]
            refusals.append(_refusal(name, costs[name][0], words))
    if not costs:
        raise click.BadParameter("it matches no row", param_hint="--rows")
    headers = (
        ["build of", f"{length}, s", f"{FACTOR * length}, s", "growth", "frontend", "source", ""],
        ["past the limit", "s", "MiB", "refused with"],
    )
    sections = zip(headers, (growths, refusals), strict=True)
    text = "\n\n".join(table([header, *(cells for cells, _ in found)]) for header, found in sections if found)
    document = {name: [cost and asdict(cost) for cost in each] for name, each in costs.items()}
    finish(as_json, document, text, all(holds for _, holds in growths + refusals))


if __name__ == "__main__":
    main()
