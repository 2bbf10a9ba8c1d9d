"""The `codegen` command."""

import importlib

import click

from codegen.cli.reporting import Commands

SUMMARIES = {
    "build": "Write standalone Triton and CUDA source. Needs no GPU.",
    "test": "Run the kernels, forward and backward, and hold them against NumPy.",
    "tune": "Search for faster block sizes, and save them in <op>.tuned.json.",
    "bench": "Time the kernels, beside the card's measured limit.",
    "show": "Print the derived backward, the kernels and why they split there, or the source.",
    "new": "Write NAME.yaml, a starter that already builds and passes, or the spec of a PyTorch function.",
    "doctor": "Say which targets can compile and run here, and what to install for the others.",
}


class _OnDemand(Commands):
    """Each command is the function of its name in the module of its name, imported only when it is the one to run."""

    def list_commands(self, context: click.Context) -> list[str]:
        return list(SUMMARIES)

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        if name not in SUMMARIES:
            return None
        command: click.Command = getattr(importlib.import_module(f"{__name__}.{name}"), name)
        command.help = SUMMARIES[name]
        return command

    def format_commands(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(SUMMARIES.items()))


@click.group(cls=_OnDemand, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
def main() -> None:
    """Turns one short spec into Triton and CUDA kernels, forward and backward.

    Exit status: 0 fine, 1 a check failed or the machine lacks something, 2 bad input.
    """
