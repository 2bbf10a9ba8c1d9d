"""`python -m benchmarks.llama [--contenders a,b] [--train STEPS] --out FILE`"""

import functools
import importlib.util
from pathlib import Path

import click

from benchmarks.__main__ import FILE, SECONDS, words
from benchmarks.cpu_card import CpuCard
from benchmarks.llama.contenders import CONTENDERS, FULL, TINY, TOGGLES
from benchmarks.llama.report import passed, text
from benchmarks.llama.running import run
from codegen.cli.tune import open_api
from codegen.errors import UnavailableError
from codegen.host.cores import usable_cores
from codegen.tuner.worker_api import WorkerApi

GROUPS = {"toggles": tuple(TOGGLES), "none": ()}
KNOWN = [*CONTENDERS, *GROUPS]


@click.command()
@click.option("--out", type=FILE, required=True, help="Gets the JSON.")
@click.option("--contenders", default="eager,liger,ours,toggles", show_default=True, help=f"Of {', '.join(KNOWN)}.")
@click.option("--train", type=click.IntRange(0), default=0, metavar="STEPS", help="Also compare loss curves.")
@click.option("--train-batch", type=click.IntRange(1), default=1, show_default=True, help="Sequences in those steps.")
@click.option("--kernels", is_flag=True, help="Also list the time in each kernel, for ours and Liger.")
@click.option("--tiny", is_flag=True, help="Try the script on the CPU, with a tiny model.")
@click.option("--deadline", type=SECONDS, default=300, show_default=True, help="Seconds.")
@click.option("--workers", type=click.IntRange(1), default=min(usable_cores(), 16), help="Processes that compile.")
def main(
    out: Path, contenders: str, train: int, train_batch: int, kernels: bool, tiny: bool, deadline: float, workers: int
) -> None:
    """Times a Llama's forward and backward in bfloat16. Fails if a result of ours is wrong or missing."""
    asked = {name for word in words(contenders, KNOWN) for name in GROUPS.get(word, [word])}
    try:
        api = WorkerApi(CpuCard) if tiny else open_api(["triton"])[0]
    except UnavailableError as error:
        raise click.ClickException(str(error)) from error
    if not importlib.util.find_spec("transformers"):
        raise click.ClickException("the model comes from transformers: pip install transformers")
    out.parent.mkdir(parents=True, exist_ok=True)
    names, say = [name for name in CONTENDERS if name in asked], functools.partial(click.echo, err=True)
    document = run(names, TINY if tiny else FULL, out, deadline, workers, api, say, train, train_batch, kernels)
    click.echo(text(document))
    if not passed(document):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
