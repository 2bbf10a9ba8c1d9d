"""The generated files of one spec, as text."""

import shlex
from collections.abc import Callable, Sequence
from functools import partial

from codegen.backends.shaders.dialects import DIALECTS
from codegen.build.cuda import print_cuda
from codegen.build.routes import Routing, route_spec
from codegen.build.shader_files import print_shaders
from codegen.build.triton_file import print_triton
from codegen.build.writer import MARK
from codegen.ir.spec import Spec, Workload
from codegen.ir.walk import allow_deep_recursion
from codegen.schedule.targets import DEFAULT_TARGETS

PRINTERS: dict[str, Callable[[Routing, list[str]], dict[str, str]]] = {"triton": print_triton, "cuda": print_cuda}
PRINTERS |= {name: partial(print_shaders, dialect) for name, dialect in DIALECTS.items()}


@allow_deep_recursion
def render(
    spec: Spec,
    targets: Sequence[str] = DEFAULT_TARGETS,
    workloads: Sequence[Workload] | None = None,
    card: str | None = None,
    options: Sequence[str] = (),
) -> dict[str, str]:
    """Each file's text by its path, `<op>/<file>`. `options` are the command's words that chose workloads and card."""
    files: dict[str, str] = {}
    for target in targets:
        words = ["codegen", "build", spec.path.name, *options]
        if target not in DEFAULT_TARGETS:
            words += ["--target", target]
        command = ascii(shlex.join(words))[1:-1].replace("\\'", "'")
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
