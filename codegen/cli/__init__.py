"""The `codegen` command."""

import click

from codegen.cli import bench, build, doctor, new, show, test, tune
from codegen.cli.reporting import Commands


@click.group(
    cls=Commands,
    commands=[build.build, test.test, tune.tune, bench.bench, show.show, new.new, doctor.doctor],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
def main() -> None:
    """Turns one short spec into Triton and CUDA kernels, forward and backward.

    Exit status: 0 fine, 1 a check failed or the machine lacks something, 2 bad input.
    """
