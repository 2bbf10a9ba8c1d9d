"""Imports point one way, and the compiler names no op."""

import ast
import importlib.util
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "codegen"
LAYERS = [
    *("errors", "ir", "frontend", "reference", "algebra", "autodiff", "schedule", "tiles", "threads", "backends"),
    *("pipeline", "host", "build", "runtime", "convert", "__init__", "checker", "tuner", "cli", "__main__"),
]


def imported_layers(source, package):
    """Of every import in the text, those inside functions too. What is no layer comes from `codegen/__init__.py`."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{module}.{alias.name}" for alias in node.names]
    seconds = [[*name.split("."), ""][1] for name in names if name.split(".")[0] == "codegen"]
    return {second if second in LAYERS else "__init__" for second in seconds}


def test_every_kind_of_import_is_seen():
    source = (
        "import codegen.cli.main\nfrom codegen import tiles, load\nfrom ..host import x\ndef f():\n from . import y"
    )
    assert imported_layers(source, "codegen.ir") == {"cli", "tiles", "__init__", "host", "ir"}


@pytest.mark.parametrize("layer", sorted({p.relative_to(PACKAGE).parts[0] for p in PACKAGE.rglob("*.py")}))
def test_a_layer_imports_only_from_those_before_it(layer):
    later = set(LAYERS[LAYERS.index(layer.removesuffix(".py")) + 1 :])
    for path in [PACKAGE / layer] if layer.endswith(".py") else (PACKAGE / layer).rglob("*.py"):
        package = ".".join(path.parent.relative_to(ROOT).parts)
        assert not imported_layers(path.read_text(), package) & later, path


def test_the_compiler_names_no_shipped_op():
    names = re.compile(r"\b(" + "|".join(path.stem for path in (ROOT / "specs").glob("*.yaml")) + r")\b")
    sources = [path for path in PACKAGE.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    sources = [path for path in sources if path.parent != PACKAGE / "convert/operators"]  # PyTorch's names
    assert [(path, found) for path in sources if (found := names.findall(path.read_text()))] == []


def test_scheduling_never_calls_autodiff():
    for path in (PACKAGE / "schedule").rglob("*.py"):
        assert "autodiff" not in imported_layers(path.read_text(), "codegen.schedule"), path


def test_a_step_of_scheduling_imports_only_from_those_before_it():
    steps = ["schedule", "analysis", "inlining", "fusion", "shaping", "tilings", "search"]
    for path in (PACKAGE / "schedule").rglob("*.py"):
        imported = set(re.findall(r"from codegen\.schedule\.(\w+)", path.read_text()))
        assert not imported & set(steps[steps.index(path.parent.name) + 1 :]), path
