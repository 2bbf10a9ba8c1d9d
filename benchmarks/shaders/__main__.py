"""`python -m benchmarks.shaders --out FILE [--rows REGEX] [--deadline SECONDS]`"""

import functools
import json
from pathlib import Path

import click

from benchmarks.__main__ import FILE, SECONDS, pattern
from benchmarks.cpu_card import CpuCard
from benchmarks.shaders import report
from benchmarks.shaders.rows import CONTENDERS, SHADERS, rows
from codegen.cli.tune import open_api
from codegen.errors import UnavailableError
from codegen.host.cores import usable_cores
from codegen.runtime.executors import webgpu
from codegen.tuner.worker_api import WorkerApi


def open_adapter(software: bool) -> str:
    """Its name. Says what is missing before any work starts."""
    device = webgpu.device(software=software, timed=True)
    if device.is_software and not software:
        raise UnavailableError(f"WebGPU finds no GPU, only the software adapter {device.name}; --software runs on that")
    if device.backend != "Vulkan":
        raise UnavailableError(f"WebGPU reaches {device.name} through {device.backend}, but this times Vulkan")
    for target in SHADERS:
        webgpu.compiler(target)
    return f"{'the software adapter ' * device.is_software}{device.name} through Vulkan"


@click.command()
@click.option("--rows", "wanted", default="", metavar="REGEX", help="Searched for in family/op/case/dtype.")
@click.option("--out", type=FILE, required=True, help="Gets the JSON.")
@click.option("--deadline", type=SECONDS, default=90, show_default=True, help="Seconds.")
@click.option("--workers", type=click.IntRange(1), default=min(usable_cores(), 16), help="Processes that compile.")
@click.option("--software", is_flag=True, help="Try small rows on the CPU. The times then say nothing about a GPU.")
def main(wanted: str, out: Path, deadline: float, workers: int, software: bool) -> None:
    """Times WGSL and GLSL beside CUDA. Fails if a result is wrong or missing."""
    if not (chosen := [row for row in rows() if pattern(wanted).search(row.name)]):
        raise click.UsageError(f"no row matches; they are {', '.join(row.case for row in rows())}")
    say = functools.partial(click.echo, err=True)
    try:
        say(adapter := open_adapter(software))
        api = WorkerApi(CpuCard) if software else open_api(["cuda"])[0]
    except UnavailableError as error:
        raise click.ClickException(str(error)) from error
    from benchmarks.shaders.cells import SUITE
    from benchmarks.suites import run

    out.parent.mkdir(parents=True, exist_ok=True)
    document = run(SUITE, chosen, CONTENDERS, out, deadline, workers, api, say)
    document["adapter"] = adapter
    out.write_text(json.dumps(document, indent=1) + "\n")
    click.echo(report.text(document))
    if report.faults(document["rows"]):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
