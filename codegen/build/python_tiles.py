"""The tilings of a Triton file's kernels, as functions that its plans call."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from codegen.backends.names import Namer
from codegen.build.python_body import Body, Function
from codegen.host.python import literal
from codegen.ir import facts
from codegen.ir.nodes import Symbol
from codegen.ir.op import Op
from codegen.ir.walk import find
from codegen.tiles.plan import Repeat, Step, Tiles, When

_SHORTEST, _LONGEST_INLINE = 6, 12  # numbers


class TileFunctions:
    """One function for all kernels whose tiles follow the same rule, whatever their axes are called."""

    def __init__(self, op: Op, plans: Iterable[Sequence[Step]], namer: Namer, reserved: Collection[str]) -> None:
        self.names: dict[Tiles, str] = {}  # it takes the card and `arguments_of`; other tilings read better in the plan
        self.functions: list[Function] = []
        alike: dict[str, list[Tiles]] = {}
        for tiles in (tiles for steps in plans for tiles in _tiles_in(steps)):
            alike.setdefault(_rule(op, tiles), []).append(tiles)
        for first, *others in alike.values():
            if len(first.sizes) >= (_SHORTEST if others else _LONGEST_INLINE):
                self.functions.append(
                    _TileBody(op, reserved, dict(first.roles)).function(namer.name(first.name), first)
                )
                self.names |= dict.fromkeys([first, *others], self.functions[-1].name)


def arguments_of(tiles: Tiles) -> list[Symbol]:
    """What the tiling reads, but for the card and the names of dtypes. Those with a role come first."""
    own, roles = {size.symbol.name for size in tiles.sizes}, [name for name, _ in tiles.roles]
    read = {each.name: each for each in find(Symbol, *(size.value for size in tiles.sizes)) if each.name not in own}
    names = dict.fromkeys(name for name in (*roles, *read) if name in read and _constant(name) is None)
    return [read[name] for name in names]


def _constant(name: str) -> str | None:
    owner, _, fact = name.partition(".")
    if owner == "dtype" and name != facts.REAL.name:
        return literal(fact)
    return f"card.{fact}" if owner == "device" else None


def _tiles_in(steps: Sequence[Step]) -> Iterator[Tiles]:
    for step in steps:
        if isinstance(step, Tiles):
            yield step
        elif isinstance(step, When | Repeat):
            yield from _tiles_in(step.body if isinstance(step, Repeat) else (*step.then, *step.otherwise))


def _rule(op: Op, tiles: Tiles) -> str:
    """The function's text, with a number for each name."""
    symbols = *arguments_of(tiles), *(size.symbol for size in tiles.sizes)
    return repr(_TileBody(op, (), {each.name: f"v{at}" for at, each in enumerate(symbols)}).function("", tiles))


class _TileBody(Body):
    def __init__(self, op: Op, reserved: Collection[str], roles: dict[str, str]) -> None:
        super().__init__(op, {*reserved, "card"})
        namer, local = self.local, {name: self.local(f"{role}  ") for name, role in roles.items()}
        self.local = lambda name: local.get(name) or namer(name)

    def symbol(self, name: str) -> str:
        return _constant(name) or self.local(name)

    def function(self, name: str, tiles: Tiles) -> Function:
        parameters = ["card", *(self.local(each.name) for each in arguments_of(tiles))]
        lines = [*self.assign_all(tiles.sizes), *self.statement("return ", tiles.results)]
        return Function(name, ", ".join(parameters), lines)
