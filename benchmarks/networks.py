"""`python -m benchmarks.networks`: whole networks, with every convolution and linear layer swapped for ours."""

import functools
import importlib.util
import itertools
import json
import operator
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import click

from benchmarks.layers import STAGES, Kernels, compile_ahead
from benchmarks.rows import BOTH, OURS
from codegen.cli.reporting import table
from codegen.cli.tune import open_api
from codegen.errors import UnavailableError
from codegen.host.cores import usable_cores
from codegen.runtime.workers import START_SECONDS, Worker, WorkerError
from codegen.tuner.pools import LocalPool
from codegen.tuner.worker_api import WorkerApi

NETWORKS = ("resnet18", "mobilenet_v2")
STEP_SECONDS = 120.0


def run(
    makers: Sequence[str],
    shape: tuple[int, ...],
    kernels: Kernels,
    api: WorkerApi,
    cores: int,
    say: Callable[[str], None],
) -> dict[str, Any]:
    """Each network and dtype has a worker. PyTorch is timed while the kernels compile, one worker at a time."""
    start, cases = time.monotonic(), list(itertools.product(makers, BOTH))
    rows: dict[tuple[str, str], dict[str, Any]] = {case: {"network": case[0], "dtype": case[1]} for case in cases}
    with ExitStack() as stack:
        threads, compiling = (stack.enter_context(ThreadPoolExecutor(count)) for count in (len(cases), cores))
        pool = stack.enter_context(closing(LocalPool("", cores, int)))
        workers = {case: stack.enter_context(closing(Worker({"OMP_NUM_THREADS": "2"}))) for case in cases}
        opening = [threads.submit(worker.call, START_SECONDS, api.identify) for worker in workers.values()]
        for _ in range(cores):
            compiling.submit(pool.compute, START_SECONDS, api.warm_up, [kernels.target])
        from benchmarks import cells, swapping  # PyTorch loads here while it does in the workers

        def ask(case: tuple[str, str], question: Callable[..., Any], *more: Any) -> Any:
            """A case that has failed is asked nothing more."""
            try:
                if "failure" not in rows[case]:
                    arguments = (*case, shape, kernels)
                    return workers[case].call(STEP_SECONDS, swapping.ask, api, arguments, question, *more)
            except WorkerError as error:
                rows[case]["failure"] = str(error)
            return None

        def done(what: str) -> None:
            say(f"{time.monotonic() - start:.0f} s: {what}")

        card, architecture = opening[0].result()
        list(threads.map(lambda worker: worker.call(START_SECONDS, cells.prepare, api), workers.values()))
        found = threads.map(lambda case: ask(case, operator.attrgetter("layers")) or [], cases)
        layers = list(dict.fromkeys(itertools.chain(*found)))
        build = functools.partial(pool.compute, STEP_SECONDS, compile_ahead)
        builds = [compiling.submit(build, each, s, kernels, card, architecture) for s in STAGES for each in layers]
        done(f"found {len(layers)} distinct layers")
        for case in cases:
            rows[case]["pytorch_microseconds"] = ask(case, swapping.Pair.time, False)
            threads.submit(ask, case, swapping.Pair.plan)
        done("timed PyTorch")
        # A kernel that does not compile fails again in its own network, which then says why.
        done(f"compiled {sum(each.result() for each in builds if not each.exception())} kernels")
        for case, compared in zip(
            cases, threads.map(lambda case: ask(case, swapping.Pair.compare), cases), strict=True
        ):
            rows[case] |= compared or {}
        done("compared the results")
        for case in cases:
            rows[case]["our_microseconds"] = ask(case, swapping.Pair.time, True)
        done("timed ours")
    about = {"card": card, "versions": cells.versions(), "target": kernels.target, "tuned": kernels.tuned}
    return {**about, "images": shape, "rows": list(rows.values())}


def passed(row: dict[str, Any]) -> bool:
    return "failure" not in row and "failed" not in (row["whole"]["status"], row["layers"]["status"])


def text(document: dict[str, Any]) -> str:
    lines = [["", "PyTorch, ms", "ours, ms", "speed-up", "logits", "gradients", "worst tensor", "worst layer"]]
    failures = []
    for row in document["rows"]:
        name = f"{row['network'].rpartition(':')[2]} {row['dtype']}"
        if "failure" in row:
            failures.append(f"{name} {row['failure']}")
            continue
        theirs, ours, whole, layers = (row[k] for k in ("pytorch_microseconds", "our_microseconds", "whole", "layers"))
        errors = [f"{whole['ours'][part]:.1e} ({whole['pytorch'][part]:.1e})" for part in ("logits", "gradients")]
        verdicts = [f"{whole['ratio']:.2f}x {whole['status']}", f"{layers['error']:.1e} {layers['status']}"]
        lines.append([name, f"{theirs / 1e3:.2f}", f"{ours / 1e3:.2f}", f"{theirs / ours:.2f}x", *errors, *verdicts])
    heading = f"{document['card']}, {document['target']}. Errors are against float64, with PyTorch's in brackets."
    return "\n".join([heading, table(lines), *failures])


@click.command()
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), required=True, help="Gets the JSON.")
@click.option("--target", type=click.Choice(OURS), default=OURS[0], show_default=True)
@click.option("--network", "networks", type=click.Choice(NETWORKS), multiple=True, default=NETWORKS, show_default=True)
@click.option("--batch", type=click.IntRange(2), default=64, show_default=True)
@click.option("--untuned", is_flag=True, help="Ignore specs/<op>.tuned.json.")
def main(out: Path, target: str, networks: tuple[str, ...], batch: int, untuned: bool) -> None:
    """Checks and times a training step of torchvision's networks, in float32 and in bfloat16 with channels last."""
    try:
        api, _ = open_api([target])
    except UnavailableError as error:
        raise click.ClickException(str(error)) from error
    if not importlib.util.find_spec("torchvision"):
        raise click.ClickException("the networks come from torchvision: pip install torchvision")
    out.parent.mkdir(parents=True, exist_ok=True)
    makers = [f"torchvision.models:{name}" for name in dict.fromkeys(networks)]
    say = functools.partial(click.echo, err=True)
    document = run(makers, (batch, 3, 224, 224), Kernels(target, not untuned), api, min(usable_cores(), 32), say)
    out.write_text(json.dumps(document) + "\n")
    click.echo(text(document))
    if not all(map(passed, document["rows"])):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
