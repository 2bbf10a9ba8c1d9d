"""Names for the numbers of a late tiling, so that a generated file works each out once, in lines that can be read."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from codegen.ir import facts
from codegen.ir.nodes import Apply, Const, Constant, Expr, Symbol, Type, args_of, lift
from codegen.ir.op import Size
from codegen.ir.ranges import interval
from codegen.ir.walk import Names, find, postorder
from codegen.ir.walk import replace as replace_nodes
from codegen.schedule.cluster import Cluster
from codegen.schedule.late import is_late
from codegen.schedule.shaping.split import FINISH
from codegen.schedule.targets import Target
from codegen.schedule.tiling import Tiling
from codegen.schedule.tilings.builder import TilingContext
from codegen.tiles.plan import Step, Tiles

_WORTH_A_NAME = 4  # nodes


def named_tiling(
    cluster: Cluster, tiling: Tiling, context: TilingContext, target: Target, tuned: Sequence[Sequence[int]]
) -> tuple[list[Step], Tiling]:
    """The plan's steps that work out the tiling, and the tiling with their symbols in place of its expressions.

    A number gets a symbol if only the call can tell it, or if a tuned row changes it. So does each part that several
    of them share.
    """
    wishes = [f"BLOCK_{name.strip('.').replace('*', '_').upper()}" for name, _ in tiling.blocks]
    if len(set(wishes)) < len(wishes):
        wishes = [f"BLOCK_{at}" for at in range(len(wishes))]
    runs = {wish: dict(tiling.runs).get(axis, 1) for wish, (axis, _) in zip(wishes, tiling.blocks, strict=True)}
    numbers = dict(zip([*wishes, "warps", "STAGES", "programs"], tiling.numbers, strict=True))
    roots = {
        wish: lift(number)
        for at, (wish, number) in enumerate(numbers.items())
        if is_late(number) or any(row[at] != number for row in tuned)
    }
    namer = _Namer(roots, context.names, Names(numbers), runs, target, bool(tuned))
    inputs = {namer.given(value, name): name for value, name in context.inputs.items()}
    before = len(namer.sizes)
    *blocks, warps, stages, programs = (numbers | namer.run()).values()
    named = tuple((name, block) for (name, _), block in zip(tiling.blocks, blocks, strict=True))
    roles = {symbol.name: name for symbol, name in inputs.items() if not name.endswith("_count")}  # a size has one
    if product := cluster.product:
        sides = {product.m.name: "BLOCK_M", product.n.name: "BLOCK_N", product.k.name: "BLOCK_K"}
        roles |= {block.name: sides[name] for name, block in named if name in sides and is_late(block)}
    kind = "product" if product else "finish" if cluster.name.endswith(FINISH) else cluster.name
    tiles = Tiles(f"{kind}_tiles", tuple(namer.sizes[before:]), tuple(roles.items()))
    resident = replace_nodes(tiling.resident, namer.known) if is_late(tiling.resident) else tiling.resident
    chosen = replace(tiling, blocks=named, warps=warps, stages=stages, programs=programs, resident=resident)
    return [*namer.sizes[:before], tiles], chosen


@dataclass
class _Namer:
    roots: Mapping[str, Expr]
    hints: Mapping[Expr, str]
    names: Names
    runs: Mapping[str, int]  # what divides each block
    target: Target
    is_tuned: bool  # then a row may replace a root by any number
    sizes: list[Size] = field(default_factory=list)
    known: dict[Expr, Expr] = field(default_factory=dict)

    def given(self, value: Expr, name: str) -> Symbol:
        """The symbol of a number that the tiling starts from."""
        return value if isinstance(value, Symbol) else self._name(value, name)

    def run(self) -> dict[str, Symbol]:
        """The symbol of each root."""
        nodes = list(postorder(*self.roots.values(), enter=lambda node: node not in self.known))
        symbols: dict[str, Symbol] = {}
        uses = Counter(child for node in nodes if node not in self.known for child in node.children)
        for node in nodes:
            own = [wish for wish, value in self.roots.items() if value is node and wish not in symbols]
            if isinstance(node, Apply) and not own and node not in self.known and self._is_worth_it(node, uses[node]):
                self._name(node, self.hints.get(node) or _wish(node))
            # The blocks that one `fill` gives follow it at once, so that they print as one assignment.
            items = [wish for wish, value in self.roots.items() if node in args_of(value, "item")[:1]]
            items.sort(key=lambda wish: interval(self.roots[wish].children[1]).lo)
            symbols |= {wish: self._define(self._symbol_of(wish), self.roots[wish]) for wish in (*own, *items)}
        return symbols

    def _name(self, node: Expr, wish: str) -> Symbol:
        lo, hi = interval(node) if node.type == Type.INT else (0, 1)
        name = facts.plan_name(self.names.take(wish))
        return self._define(Symbol(name, node.type, max(int(lo), -(2**63)), min(int(hi), 2**63 - 1)), node)

    def _is_worth_it(self, node: Expr, uses: int) -> bool:
        length = len(list(postorder(replace_nodes(node, self.known))))
        if uses > 1:
            return node.type == Type.AXES or length >= _WORTH_A_NAME or node in self.hints
        return node in self.hints and length >= 2 * _WORTH_A_NAME

    def _symbol_of(self, root: str) -> Symbol:
        lo, hi = (0, 2**16) if self.is_tuned else map(int, interval(self.roots[root]))
        if root == "programs":
            return Symbol(facts.plan_name("programs"), Type.INT, max(lo, -(2**63)), min(hi, 2**63 - 1))
        kind = Constant if self.target.compiles_at_the_call else Symbol
        return kind(facts.plan_name(root), Type.INT, max(lo, 1), min(hi, 2**16), self.runs.get(root, 1))

    def _define(self, symbol: Symbol, value: Expr) -> Symbol:
        self.sizes.append(Size(symbol, replace_nodes(value, self.known)))
        if not isinstance(value, Const):
            self.known.setdefault(value, symbol)
        return symbol


def _wish(node: Apply) -> str:
    sizes = [each.name for each in find(Symbol, node.args[0]) if each.name.isidentifier()]
    if node.function in ("fit", "power_above") and len(sizes) == 1:
        return f"{sizes[0]}_{'block' if node.function == 'fit' else 'rounded'}"
    if any(each.name.endswith(".dtype") for each in find(Symbol, *node.args[1:])) and node.function == "select":
        return "factors"
    return {Type.BOOL: "test", Type.AXES: "blocks"}.get(node.type, "count")
