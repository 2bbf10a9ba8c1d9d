"""Picks the definitions that stay statements of their own, and writes the others where they are read."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import sympy

from codegen.convert.integers import same
from codegen.convert.terms import Apply, Definition, Fold, Read, Term, rebuilt, substituted, walk

_LINE = 92  # the widest right-hand side that inlining may make, in characters
_SLIGHT = 10  # a definition that is no wider than its own name by this much is not worth a statement


def _reads(definition: Definition) -> list[Read]:
    return [each for term in definition.terms for each in walk(term) if isinstance(each, Read)]


def needed(outputs: Iterable[Definition]) -> list[Definition]:
    """The outputs and all that they read, inputs too, each before its readers."""
    found, waiting = set(), list(outputs)
    while waiting:
        if (definition := waiting.pop()) not in found:
            found.add(definition)
            waiting += [read.source for read in _reads(definition)]
    return sorted(found, key=lambda definition: definition.order)


def _width(term: Term) -> int:
    """About as many characters as it takes."""
    match term:
        case Apply(function, operands):
            return len(function) + 2 * len(operands) - 2 + sum(map(_width, operands))
        case Read(_, subscripts, fill):
            return 5 + sum(2 + _width(each) for each in subscripts) + 8 * (fill is not None)
        case Fold(_, body, clauses, condition):
            return 5 + _width(body) + 11 * len(clauses) + _width(condition) * (condition is not True)
    return 2 * sum(1 for _ in sympy.preorder_traversal(term)) - 1 if isinstance(term, sympy.Basic) else 3


def _has_fold(term: Term) -> bool:
    return any(isinstance(each, Fold) for each in walk(term))


def _is_whole(read: Read, reader: Definition) -> bool:
    """Whether `reader` takes each element of the source exactly once through this read."""
    return (
        len(read.subscripts) == len(reader.indices)
        and set(read.subscripts) == set(reader.indices)
        and all(same(a.extent, b.extent) for a, b in zip(read.subscripts, read.source.indices, strict=True))
    )


def _inline(reader: Definition, uses: Counter[Definition]) -> None:
    """Replaces reads in `reader` by their sources' bodies, while its line has room. `uses` counts each one's reads."""
    room = _LINE - _width(reader.body)

    def visit(term: Term) -> Term:
        nonlocal room
        term = rebuilt(term, visit)
        if not isinstance(term, Read) or term.fill is not None or term.source.body is None or term.source.is_kept:
            return term
        source = term.source
        growth = _width(source.body) - _width(term)
        if _has_fold(source.body):
            keeps_name = source.variable in ("", reader.variable) or reader.is_kept
            is_alone = uses[source] == 1 and _is_whole(term, reader) and not _has_fold(reader.body)
            fits = keeps_name and is_alone and growth <= room
        else:
            is_slight = growth <= _SLIGHT and len(_reads(source)) <= 1 and not source.variable
            fits = (uses[source] == 1 and growth <= room) or is_slight
        if not fits:
            return term
        room -= growth
        return substituted(source.body, dict(zip(source.indices, term.subscripts, strict=True)))

    if isinstance(reader.body, Read) and not reader.scatter:
        room = 10**6  # a mere copy is not worth a line, so it takes its source's body however long that is
    reader.body = visit(reader.body)
    if scatter := reader.scatter:
        reader.scatter = replace(scatter, subscripts=tuple(map(visit, scatter.subscripts)), value=visit(scatter.value))


def statements(outputs: Sequence[Definition]) -> tuple[list[Definition], list[Definition]]:
    """The definitions to print, in order, and those among them that are the outputs."""
    outputs = list(outputs)
    for position, output in enumerate(outputs):
        read = output.body
        is_same = isinstance(read, Read) and read.subscripts == output.indices and _is_whole(read, output)
        if is_same and read.fill is None and read.source.body is not None and read.source not in outputs:
            outputs[position] = read.source
        outputs[position].is_kept = True
    definitions = needed(outputs)
    uses = Counter(read.source for definition in definitions for read in _reads(definition))
    for definition in definitions:
        if definition.body is not None:
            _inline(definition, uses)
    return [definition for definition in needed(outputs) if definition.body is not None], outputs
