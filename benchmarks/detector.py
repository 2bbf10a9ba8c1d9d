"""`python -m benchmarks.detector`: a training step of the example's big model in wall-clock time, beside PyTorch."""

import json
import multiprocessing
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import click

from benchmarks.detector_cases import TARGETS, Case, Sizes
from codegen.cli.reporting import table
from codegen.errors import UnavailableError
from codegen.host.cores import usable_cores
from codegen.runtime import passes
from codegen.runtime.executors import KernelCall, Launcher, compile_for, driver
from examples.detector.backend import Backend

SHARES = {"triton": 4, "cuda": 2}  # processes that compile one case of the big model


def compile_share(case: Case, target: str, architecture: str, share: int, shares: int) -> None:
    """Fills the disk cache with some of a step's kernels, which it finds by taking a step that launches nothing."""
    found: list[KernelCall] = []

    def prepare(calls: Sequence[KernelCall]) -> list[Launcher]:
        found.extend(calls)
        return [lambda addresses, stream: None] * len(calls)

    with mock.patch.object(passes, "executor", lambda *_: mock.Mock(prepare=prepare)):
        trainer = case.trainer(Backend(target, emulate=True))
        trainer.step(trainer.put(case.batch(0)))
    compile_for(target, found[share::shares], architecture)


def text(document: dict[str, Any]) -> str:
    lines = [["one step", "µs", "speed-up", "loss error", "waits", "verdict"]]
    for name, row in document["steps"].items():
        cells = [("microseconds", "{:.0f}"), ("speedup", "{:.2f}x"), ("error", "{:.0e}"), ("synchronises", "{}")]
        lines.append([name, *[form.format(row[key]) if key in row else "" for key, form in cells], _verdict(row)])
    for name, row in document["float64"].items():
        lines.append([name, "", "", f"{row['error']:.0e}" if "error" in row else "", "", _verdict(row)])
    return f"{table(lines)}\n{document['card']}, {document['seconds']} s"


def _verdict(row: dict[str, Any]) -> str:
    notes = [f"{key}: {row[key]}" for key in ("failure", "skipped", "target") if key in row]
    return (notes or ["ok"])[0].splitlines()[0][:100]


@click.command(context_settings={"show_default": True})
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), help="Gets the JSON.")
@click.option("--batch", type=click.IntRange(1), default=32)
@click.option("--max-boxes", type=click.IntRange(1), default=64)
@click.option("--side", type=click.IntRange(4), default=128, help="Of an image, in pixels.")
@click.option("--steps", type=click.IntRange(4), default=50, help="In a round of timing, and in the float64 check.")
@click.option("--emulate", is_flag=True, help="Tries the benchmark itself on the CPU. Its times mean nothing.")
def main(out: Path | None, batch: int, max_boxes: int, side: int, steps: int, emulate: bool) -> None:
    """Fails if a contender cannot run, a loss is wrong, or a step of ours waits for the GPU."""
    start, sizes = time.monotonic(), Sizes(batch, max_boxes, side)
    try:
        architecture = "sm_90" if emulate else driver.Gpu(0).architecture
    except UnavailableError as error:
        raise click.UsageError(str(error)) from error
    timed, exact = Case("big", "float32", sizes), [Case(model, "float64", sizes) for model in ("big", "tiny")]
    with ProcessPoolExecutor(usable_cores(), multiprocessing.get_context("spawn")) as pool:
        jobs = []
        for case, target in [(case, target) for case in (timed, *exact) for target in TARGETS if not emulate]:
            shares = SHARES[target] if case.model == "big" else 1
            jobs += [pool.submit(compile_share, case, target, architecture, share, shares) for share in range(shares)]
        from benchmarks.detector_benchmark import Benchmark  # PyTorch loads meanwhile, and the workers never need it

        benchmark = Benchmark(steps, emulate)
        expected = {case: benchmark.torch_losses(case) for case in exact}
    for failure in {str(job.exception()) for job in jobs if job.exception()}:
        click.echo(f"not compiled ahead: {failure}", err=True)  # a row that needs the kernel tries again
    click.echo(f"compiled in {time.monotonic() - start:.0f} s", err=True)
    document: dict[str, Any] = {"card": benchmark.card, "sizes": sizes._asdict()}
    document |= {"float64": benchmark.follow(expected), "steps": benchmark.race(timed)}
    document["seconds"] = round(time.monotonic() - start, 1)
    click.echo(text(document))
    if out:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_text(json.dumps(document) + "\n")
    if any("failure" in row for row in (document["float64"] | document["steps"]).values()):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
