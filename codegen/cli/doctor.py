"""`codegen doctor`."""

import importlib.metadata
import platform

import click

from codegen.cli.reporting import finish, json_option, table
from codegen.pipeline import BACKENDS
from codegen.runtime.executors import driver, install, support

ABILITIES = {"compile": "compile", "emulate": "run on the CPU", "run": "run on a GPU"}
PACKAGES = {
    "triton": "the triton target",
    "cuda-bindings": "launching on a GPU",
    "torch": "autograd, tune and bench",
    "wgpu": "running WGSL and GLSL",
    "matplotlib": "bench --plot",
    "ray": "tune --ray",
}


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


@click.command()
@json_option
def doctor(as_json: bool) -> None:
    gpus = [f"{gpu.name} ({gpu.architecture})" for gpu in map(driver.Gpu, range(driver.device_count()))]
    lacks = {target: support(target) for target in BACKENDS}
    versions = {package: _version(package) for package in PACKAGES}
    rows = [["python", "", platform.python_version()], ["gpu", "", ", ".join(gpus) or "none"]]
    targets = {}
    for target, found in lacks.items():
        targets[target] = {ability: {"works": not lack, "lacks": lack} for ability, lack in found.items()}
        rows += [[target, ABILITIES[ability], f"no: {lack}" if lack else "yes"] for ability, lack in found.items()]
    for name, use in PACKAGES.items():
        rows.append([name, f"for {use}", versions[name] or f"missing: {install.command(name)}"])
    document = {"python": platform.python_version(), "gpus": gpus, "targets": targets, "packages": versions}
    finish(as_json, document, table(rows))
