"""An op as compute shaders: a file for each kernel, and a manifest that ties them together."""

from collections.abc import Sequence

from codegen.backends.shaders.dialects import Dialect
from codegen.build.manifest import print_manifest
from codegen.build.routes import Routing


def print_shaders(dialect: Dialect, routing: Routing, header: Sequence[str]) -> dict[str, str]:
    def file_of(kernel: str) -> str:
        return kernel + dialect.suffix

    # GLSL's version has to come first, and the first line of every generated file says that it is one.
    start = f"{dialect.version}  ".lstrip() + "".join(f"// {line}\n" for line in header)
    files = {
        file_of(each.name): f"{start}\n{each.text.removeprefix(dialect.version).lstrip()}" for each in routing.kernels
    }
    files[f"{routing.spec.name}.json"] = print_manifest(routing, header, file_of)
    return {f"{dialect.name}/{name}": text for name, text in files.items()}
