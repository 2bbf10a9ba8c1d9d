"""The generated files of one spec, as text."""

import shlex
from collections.abc import Sequence

from codegen.build.cuda import print_cuda
from codegen.build.routes import route_spec
from codegen.build.triton_file import print_triton
from codegen.build.writer import MARK
from codegen.ir.spec import Spec, Workload

PRINTERS = {"triton": print_triton, "cuda": print_cuda}


def render(
    spec: Spec,
    targets: Sequence[str] = tuple(PRINTERS),
    workloads: Sequence[Workload] | None = None,
    card: str | None = None,
    options: Sequence[str] = (),
) -> dict[str, str]:
    """Each file's text by its path, `<op>/<file>`. `options` are the command's words that chose workloads and card."""
    command = ascii(shlex.join(["codegen", "build", spec.path.name, *options]))[1:-1].replace("\\'", "'")
    files: dict[str, str] = {}
    for target in targets:
        routing = route_spec(spec, target, workloads, card)
        header = [
            f"{MARK} {spec.path.name}. Do not edit: change the spec, and build again.",
            f"Command: {command}",
            "It adds floats with atomics, so results can differ in their last bits from run to run."
            if routing.atomic
            else "It uses no float atomics, so results repeat bit for bit.",
        ]
        files |= {f"{spec.name}/{name}": text for name, text in PRINTERS[target](routing, header).items()}
    return files
