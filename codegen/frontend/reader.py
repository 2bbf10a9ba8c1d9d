"""Reads a spec file, and elaborates its ops early so that mistakes show at once."""

import hashlib
import itertools
import os
from pathlib import Path

from codegen.errors import SpecError
from codegen.frontend.declarations import KERNEL_KEYS, MEANING_KEYS, Module
from codegen.frontend.document import Node
from codegen.frontend.elaboration import Elaboration, completed
from codegen.frontend.library import Library, is_op_name, restored
from codegen.frontend.scope import index_names
from codegen.frontend.settings import read_names
from codegen.frontend.syntax import defined_names, tokens
from codegen.frontend.text import quote, text_of
from codegen.frontend.workloads import read_blocks, read_draws, read_workloads
from codegen.ir.op import Op
from codegen.ir.spec import Choices, Source, Spec
from codegen.ir.walk import allow_deep_recursion

_EAGER_CHOICES = 32  # combinations beyond these are elaborated when they are first called for
# Shipped specs that were edited and kept their kernels: each one's fingerprint, and the one that it first had.
# What was tuned for the first edition, or for a spec that uses it, so stays good.
_EDITED = {
    "7ad6c0acca58003c": "6a602813b9c37487",
    "6265c8992df5a723": "ff2c699b6b67b19e",
    "d63d51ed8ab7cf22": "6ee4b2c7898a6043",
    "53560c53ce8e17a7": "f8cb310a8f521dec",
    "9ca882be05667e61": "1c8a168d86653db2",
    "548faff36c4f8ae2": "f54f4193beb46e40",
}


@allow_deep_recursion
def read_spec(path: str | os.PathLike[str]) -> Spec:
    library = Library()
    module = library.load(Path(path))
    return _spec(module, library.sources[module])


@allow_deep_recursion
def spec_from_text(text: str, name: str) -> Spec:
    """As if it were `<name>.yaml` in the current folder."""
    if not is_op_name(name):
        raise SpecError(f"{quote(name)} is not a valid name for a function")
    library, path = Library(), Path(f"{name}.yaml")
    module = library.load(path, file=text_of(text, path))
    return _spec(module, library.sources[module])


@allow_deep_recursion
def spec_of(source: Source) -> Spec:
    """Builds a spec again from the texts in its `source`, and reads no file."""
    return _spec(restored(source, {}), source)


def _spec(module: Module, source: Source) -> Spec:
    ops = _Ops(module)
    elaborated = [ops(choices) for choices in _early_choices(module)]
    host = Elaboration(module, {}, ops.forward_of)
    host.host()
    expressions = [e for op in elaborated for d in op.all_definitions for e in d.expressions]
    int_params = [name for name, param in module.params.items() if param.kind == "int"]
    axis_names = {*module.input_sizes, *module.sizes, *int_params}.union(*map(index_names, expressions))
    gradients = defined_names(module.backward) | {f"d_{name}" for op in elaborated for name in op.differentiable}
    differentiable = tuple(name for name in module.inputs if f"d_{name}" in gradients)
    frozen = read_names(module.keys["frozen"], "the name of an input")
    fingerprint = _fingerprint(module, {})
    return Spec(
        name=module.name,
        path=module.path,
        source=source,
        doc=module.keys["doc"].scalar("text (in quotes, if it holds `: `)").value.strip(),
        params=tuple(module.params.values()),
        choices=module.choices,
        op=ops,
        differentiable=differentiable,
        formula=module.keys["forward"].text.value,
        fingerprint=fingerprint,
        tuned_as=_first_edition(fingerprint),
        blocks=read_blocks(module, axis_names),
        draw=read_draws(module, host.scope),
        tests=read_workloads(module, "tests"),
        workloads=read_workloads(module, "workloads"),
        autocast=_autocast(module.keys["autocast"]),
        frozen=tuple(name.one_of(differentiable, "an input with a gradient") for name in frozen),
    )


def _autocast(node: Node) -> str | None:
    what = "a dtype that `autocast` takes"
    return None if node.is_empty else node.scalar(what).one_of(("float32",), what)


def _early_choices(module: Module) -> list[Choices]:
    """The defaults, then each option on its own, then the combinations."""
    choices = module.choices
    singles = ({name: option} for name, options in choices.items() for option in options[1:])
    combinations = (dict(zip(choices, each, strict=True)) for each in itertools.product(*choices.values()))
    return [{}, *itertools.islice(singles, _EAGER_CHOICES), *itertools.islice(combinations, _EAGER_CHOICES)]


class _Ops:
    """The ops of one spec by their choices, each made once."""

    def __init__(self, module: Module) -> None:
        self._module, self._options = module, module.choices
        self._ops: dict[tuple[str | bool, ...], Op] = {}
        self._forwards: dict[tuple[Module | str | bool, ...], Op] = {}

    def __call__(self, choices: Choices) -> Op:
        for name, value in choices.items():
            if value not in self._options.get(name, ()):
                raise SpecError(f"{name}={value!r} is not a choice of `{self._module.name}`")
        chosen = completed(self._module, choices)
        key = tuple(chosen.values())
        if key not in self._ops:
            try:
                self._ops.setdefault(key, self._elaborate(chosen))
            except SpecError as error:
                unusual = [f"{name} is {value}" for name, value in chosen.items() if value != self._options[name][0]]
                when = f" (when {' and '.join(unusual)})" if unusual else ""
                raise SpecError(error.message + when, error.where, error.hint) from None
        return self._ops[key]

    @allow_deep_recursion
    def _elaborate(self, chosen: Choices) -> Op:
        return Elaboration(self._module, chosen, self.forward_of).op()

    def forward_of(self, module: Module, choices: Choices) -> Op:
        key = (module, *completed(module, choices).values())
        if key not in self._forwards:
            self._forwards[key] = Elaboration(module, choices, self.forward_of).callee()
        return self._forwards[key]


def _fingerprint(module: Module, known: dict[Module, str]) -> str:
    """A hash of the keys that decide the kernels, in this spec and in those that it uses."""
    if module not in known:
        parts = [_plain(module.keys[key]) for key in (*MEANING_KEYS, *KERNEL_KEYS)]
        used = [_first_edition(_fingerprint(each, known)) for each in module.uses.values()]
        known[module] = hashlib.sha256(repr((parts, used)).encode()).hexdigest()[:16]
    return known[module]


def _first_edition(fingerprint: str) -> str:
    return _EDITED.get(fingerprint, fingerprint)


def _plain(node: Node) -> object:
    """The content, without its place, comments and spacing."""
    if node.pairs:
        return [(key.value, _plain(value)) for key, value in node.pairs]
    return [_plain(item) for item in node.items] if node.items else tokens(node.text)
