"""`<op>.tuned.json`: the schedules that the tuner found, and the nearest one for a call."""

from __future__ import annotations

import json
import math
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

from codegen.ir import facts
from codegen.ir.dtypes import HALVES
from codegen.ir.nodes import Expr, Symbol
from codegen.ir.op import Op
from codegen.ir.printer import format_expr
from codegen.ir.spec import Choices, Spec
from codegen.ir.walk import find
from codegen.schedule.tiling import Fusion, Schedule, Tiling
from codegen.schedule.variant import Values, static_names, variant_of, without_autocast

FORMAT = 1
REACH = 4  # once the sizes differ by more than this factor in all, the default knows better than an entry
_SAVES = "saved"


class TunedFileWarning(UserWarning):
    """A tuned file is stale or damaged, so the default schedules are used."""


@dataclass(frozen=True)
class Problem:
    """What is tuned: one pass of an op at some sizes. The variant names the tensors, which tells the passes apart."""

    variant: str
    sizes: tuple[tuple[str, int], ...]

    def distance(self, other: Problem) -> float:
        """The factor between the two problems' sizes, multiplied over all sizes."""
        theirs = dict(other.sizes)
        if self.variant != other.variant or theirs.keys() != dict(self.sizes).keys():
            return math.inf
        return math.prod(max(size, theirs[name], 1) / max(min(size, theirs[name]), 1) for name, size in self.sizes)


def problem_of(spec: Spec, choices: Choices, op: Op, values: Values) -> Problem:
    """The key of a call's tuned results. `op` is one of the passes of `spec.op(choices)`."""
    op = replace(op, static=op.static - op.structural)
    variant = variant_of(op, values)
    dtypes = without_autocast(op, variant.dtypes)
    words = [f"{name}={choices.get(name, options[0])}" for name, options in sorted(spec.choices.items())]
    # The two 16-bit types move the same bytes through the same text, so they share their results.
    words += [f"{name}:{'half' if dtype in HALVES else dtype}" for name, dtype in dtypes.items()]
    declared = static_names(op)
    words += [f"{name}={value}" for name, value in sorted(variant.static.items())]
    words += [f"{name}={format_expr(stride).replace(' ', '')}" for name, stride in sorted(variant.strides.items())]
    words += sorted(
        f"{each.name}%{variant.lanes}=0" for each, step in variant.multiples.items() if step % variant.lanes == 0
    )
    names = {symbol.name for symbol in find(Symbol, *(extent for t in op.tensors.values() for extent in t.shape))}
    names -= {*declared, *variant.ranks}
    names |= {facts.group_size(group, part).name for group, rank in variant.ranks.items() for part in range(rank)}
    sizes = tuple((name, int(values[name])) for name in sorted(names) if name in values)
    return Problem(_without_saved_values(words, spec.op(choices)), sizes)


def _without_saved_values(words: Sequence[str], forward: Op) -> str:
    """The words without those about saved values, which may change with the compiler. A file has to outlive that."""
    tensors = {word.partition(":")[0] for word in words if ":" in word}
    saved = tensors - {prefix + name for name in forward.tensors for prefix in ("", "d_")}
    kept = [word for word in words if word != _SAVES and re.split("[:.]", word)[0] not in saved]
    return " ".join([*kept, *[_SAVES] * (len(kept) < len(words))])


@dataclass(frozen=True)
class Entry:
    card: str
    target: str
    problem: Problem
    schedule: Schedule
    microseconds: float
    default_microseconds: float

    @property
    def key(self) -> tuple[str, str, tuple[tuple[str, int], ...], str]:
        return self.card, self.problem.variant, self.problem.sizes, self.target


@dataclass(frozen=True)
class Tuned:
    """A spec's tuned results. Pass a schedule from here through `choose_schedule`, which makes it legal for a call."""

    entries: tuple[Entry, ...] = ()

    @property
    def cards(self) -> list[str]:
        return sorted({entry.card for entry in self.entries})

    def nearest(self, problem: Problem, target: str, card: str | None) -> Entry | None:
        mine = [entry for entry in self.entries if (entry.card, entry.target) == (card, target)]
        best = min(mine, key=lambda entry: problem.distance(entry.problem), default=None)
        return best if best and problem.distance(best.problem) <= REACH else None

    def schedule(self, problem: Problem, target: str, card: str | None) -> Schedule | None:
        entry = self.nearest(problem, target, card)
        return entry.schedule if entry else None

    def faster_target(self, problem: Problem, card: str | None) -> str | None:
        """The target that won at the nearest sizes, or None if nothing near was tuned."""
        found = [self.nearest(problem, target, card) for target in sorted({entry.target for entry in self.entries})]
        ranked = [(problem.distance(entry.problem), entry.microseconds, entry.target) for entry in found if entry]
        return min(ranked)[2] if ranked else None


@dataclass(frozen=True)
class TunedRow:
    """An entry as a generated file tests for it: by the layout, by exact facts, and then by the nearest sizes."""

    card: str
    layout: str
    facts: tuple[tuple[Expr, int], ...]
    sizes: tuple[tuple[Expr, int], ...]
    schedule: Schedule


def tuned_path(spec: Spec) -> Path:
    return spec.path.with_suffix(".tuned.json")


def read_tuned(spec: Spec) -> Tuned:
    """The spec's tuned results. A missing file has none, and so has a stale or damaged one, with a warning."""
    path = tuned_path(spec)
    try:
        return Tuned(_read_entries(path, spec))
    except _UnusableError as error:
        warnings.warn(f"{path} {error}; using the default schedules", TunedFileWarning, stacklevel=2)
        return Tuned()


def save_tuned(spec: Spec, entries: Iterable[Entry]) -> Path:
    """Merges the entries into the file, atomically. A stale or damaged file is kept as `<name>.bak`."""
    path = tuned_path(spec)
    with _locked(path.parent):
        try:
            old = _read_entries(path, spec)
        except _UnusableError:
            old = ()
            path.replace(path.with_name(path.name + ".bak"))
        merged = {entry.key: entry for entry in (*old, *entries)}
        lines = ",\n".join(f"  {json.dumps(_entry_to_json(merged[key]))}" for key in sorted(merged))
        draft = path.with_name(f".{path.name}.draft")
        with draft.open("w", encoding="utf-8") as file:
            file.write(f'{{"format": {FORMAT}, "formula": {json.dumps(spec.fingerprint)}, "entries": [\n{lines}\n]}}\n')
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    return path


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Locks the folder, since the file itself is replaced. The lock ends with the process, however that ends."""
    import fcntl  # only writers need it, and Windows has none

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


class _UnusableError(Exception):
    pass


def _read_entries(path: Path, spec: Spec) -> tuple[Entry, ...]:
    try:
        document = json.loads(path.read_bytes())
        if document["format"] != FORMAT:
            raise _UnusableError(f"has format {document['format']!r}, and this version reads format {FORMAT}")
        if document["formula"] not in (spec.fingerprint, spec.tuned_as):
            raise _UnusableError("is stale: the formula has changed since `codegen tune` wrote it")
        return tuple(_entry_from_json(each, spec) for each in document["entries"])
    except FileNotFoundError:
        return ()
    except (OSError, ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise _UnusableError(f"is damaged ({type(error).__name__}: {error})") from error


def schedule_to_json(schedule: Schedule) -> dict[str, Any]:
    tilings = {
        kernel: {**asdict(tiling), "blocks": dict(tiling.blocks), "runs": dict(tiling.runs)}
        for kernel, tiling in schedule.tilings
    }
    return {"tilings": tilings, **asdict(schedule.fusion)}


def schedule_from_json(data: Mapping[str, Any]) -> Schedule:
    tilings = tuple((kernel, _tiling_from_json(tiling)) for kernel, tiling in data["tilings"].items())
    forms = (bool(data.get(each.name)) for each in fields(Fusion)[2:])
    return Schedule(tilings, Fusion(bool(data["column_sums"]), _count(data.get("unshared_axes", 1), least=0), *forms))


def _tiling_from_json(data: Mapping[str, Any]) -> Tiling:
    return Tiling(
        blocks=tuple((index, _count(block)) for index, block in data["blocks"].items()),
        warps=_count(data["warps"]),
        stages=_count(data["stages"]),
        programs=_count(data["programs"], least=0),
        whole=tuple(map(str, data["whole"])),
        runs=tuple((index, _count(run)) for index, run in data["runs"].items()),
        resident=_count(data.get("resident", 0), least=0),
    )


def _count(value: object, least: int = 1) -> int:
    if type(value) is not int or not least <= value < 2**63:
        raise ValueError(f"{value!r} is not a whole number from {least} up")
    return value


def _entry_to_json(entry: Entry) -> dict[str, Any]:
    return {
        "card": entry.card,
        "target": entry.target,
        "variant": entry.problem.variant,
        "sizes": dict(entry.problem.sizes),
        "microseconds": round(entry.microseconds, 2),
        "default_microseconds": round(entry.default_microseconds, 2),
        "schedule": schedule_to_json(entry.schedule),
    }


def _entry_from_json(data: Mapping[str, Any], spec: Spec) -> Entry:
    words = str(data["variant"]).split()
    choices = {name: each for name, options in spec.choices.items() for each in options if f"{name}={each}" in words}
    sizes = tuple(sorted((name, _count(size, least=0)) for name, size in data["sizes"].items()))
    return Entry(
        str(data["card"]),
        str(data["target"]),
        Problem(_without_saved_values(words, spec.op(choices)), sizes),
        schedule_from_json(data["schedule"]),
        float(data["microseconds"]),
        float(data["default_microseconds"]),
    )
