"""Finding spec files, and loading one with all that it uses."""

import keyword
import os
import re
from pathlib import Path

from codegen.errors import Location, SpecError
from codegen.frontend.declarations import KEYS, Module, declare
from codegen.frontend.document import parse_document
from codegen.frontend.limits import MAX_USE_DEPTH
from codegen.frontend.settings import read_names
from codegen.frontend.shipped import SHIPPED
from codegen.frontend.text import Text, read_text, suggest
from codegen.ir.spec import Source

SUFFIXES = (".yaml", ".yml")


def find_spec(name_or_path: str | os.PathLike[str]) -> Path:
    """The file at that path, or else the shipped spec of that name."""
    path = Path(name_or_path)
    if os.path.isfile(path):
        return path
    if not os.fspath(name_or_path).isidentifier():
        hint = suggest(path.name, [each.name for each in _specs_in(path.parent).values()])
        raise SpecError(f"there is no spec file {path}", hint=hint)
    shipped = _specs_in(SHIPPED)
    if path.name in shipped:
        return shipped[path.name]
    nearby = _specs_in(Path())
    hint = f"for the file here, write {nearby[path.name]}" if path.name in nearby else suggest(path.name, shipped)
    raise SpecError(f"there is no shipped spec called `{path}`", hint=hint)


def _specs_in(folder: Path) -> dict[str, Path]:
    try:
        return {path.stem: path for path in sorted(folder.iterdir(), reverse=True) if path.suffix.lower() in SUFFIXES}
    except (OSError, ValueError):
        return {}


class Library:
    """Loads each file once, however many specs use it."""

    def __init__(self) -> None:
        self.sources: dict[Module, Source] = {}
        self._modules: dict[str, Module] = {}
        self._depths: dict[Module, int] = {}  # of the longest chain of `use` below each

    def load(self, path: Path, users: tuple[str, ...] = (), file: Text | None = None) -> Module:
        """Reads the file, unless its text is given."""
        file = file or read_text(path)
        check_name(path)
        root = parse_document(file)
        keys = root.fields(KEYS, "a spec")
        for key in ("inputs", "outputs", "forward"):
            if keys[key].is_empty:
                raise keys[key].text.error(f"the spec has no `{key}`", "it needs `inputs`, `outputs` and `forward`")
        users = (*users, os.path.realpath(path))
        uses = {name.value: self._use(name, path, users) for name in read_names(keys["use"], "the name of a spec")}
        module = declare(path, keys, uses)
        self.sources[module] = Source(str(path), file.value, {name: self.sources[used] for name, used in uses.items()})
        self._depths[module] = max((self._depths[used] + 1 for used in uses.values()), default=0)
        return module

    def _use(self, name: Text, user: Path, users: tuple[str, ...]) -> Module:
        if name.value.lower().endswith(SUFFIXES):
            raise name.error("`use` takes names of specs, not files", "leave out the folder and the extension")
        path = _find_used(name, user.parent)
        real = os.path.realpath(path)
        if real in users:
            cycle = " -> ".join(Path(each).stem for each in (*users[users.index(real) :], real))
            raise name.error(f"specs cannot use each other in a cycle: {cycle}")
        if real not in self._modules and len(users) <= MAX_USE_DEPTH:
            self._modules[real] = self.load(path, users)
        if real not in self._modules or len(users) + self._depths[self._modules[real]] > MAX_USE_DEPTH:
            raise name.error(f"`use` goes more than {MAX_USE_DEPTH} specs deep")
        return self._modules[real]


def restored(source: Source, known: dict[Source, Module]) -> Module:
    """Parses a spec again from the texts that `Library.load` kept. `known` caches those that are used twice."""
    if source not in known:
        keys = parse_document(Text(source.text, source.path, source.text.split("\n"))).fields(KEYS, "a spec")
        uses = {name: restored(used, known) for name, used in source.uses.items()}
        known[source] = declare(Path(source.path), keys, uses)
    return known[source]


def _find_used(name: Text, folder: Path) -> Path:
    for place in (folder, SHIPPED):
        found = [path for suffix in SUFFIXES if os.path.isfile(path := place / (name.name() + suffix))]
        if len(found) > 1:
            raise name.error(f"both {found[0].name} and {found[1].name} exist", "remove or rename one of them")
        if found:
            return found[0]
    hint = suggest(name.value, _specs_in(SHIPPED) | _specs_in(folder))
    raise name.error(f"there is no spec `{name.value}` beside this one or among the shipped ones", hint)


def is_op_name(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not keyword.iskeyword(name)


def check_name(path: Path) -> None:
    """Refuses a file whose name cannot be an op's."""
    if not is_op_name(path.stem):
        better = re.sub(r"\W+", "_", path.stem, flags=re.ASCII).strip("_")
        if not is_op_name(better):
            better = f"op_{better}".strip("_")
        message = f"the file names the op, and `{path.stem}` is not a valid name for a function"
        raise SpecError(message, Location(str(path), 1), f"rename it to {better}{path.suffix}")
