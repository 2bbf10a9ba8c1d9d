"""A schedule: plain data that says how each kernel is cut into tiles. It never changes a result beyond rounding."""

from dataclasses import dataclass, replace

from codegen.schedule.late import Late


@dataclass(frozen=True)
class Tiling:
    """In a generated file its numbers are host expressions."""

    blocks: tuple[tuple[str, Late], ...]  # index name and elements per tile, for each of the kernel's axes
    warps: Late
    stages: Late = 1  # how many turns of a loop are in flight
    programs: Late = 0  # how many programs sweep the tiles between them (`shaping/split.py`); 0: one for each tile
    whole: tuple[str, ...] = ()  # the rows that one tile covers, so that they need no loop; the host checks it
    runs: tuple[tuple[str, int], ...] = ()  # neighbouring elements that one thread owns, where we place the threads
    resident: Late = 0  # so many programs take a product's tiles in turn, through descriptors; 0: one each, by pointers

    @property
    def numbers(self) -> list[Late]:
        return [*(block for _, block in self.blocks), self.warps, self.stages, self.programs]


@dataclass(frozen=True)
class Fusion:
    """The joins that pay only at some sizes."""

    column_sums: bool = False  # whether a kernel over rows also reduces across them, which needs whole rows
    unshared_axes: int = 1  # a row of up to this many axes may be left to one program, as for a second pass over it
    recomputes: bool = False  # whether each kernel computes the pairwise values that it needs, rather than read them
    in_chunks: bool = False  # then their widths are long, so the weights of their sums are stored, a chunk at a time
    by_choices: bool = False  # whether a factor that data chooses becomes a sum over the choices
    in_segments: bool = False  # whether programs share the steps of a recurrence, where those compose
    by_launches: bool = False  # whether the host launches each step of a recurrence whose state is in memory
    by_sorting: bool = False  # whether a reduction over the elements with one key takes a range of the sorted keys


@dataclass(frozen=True)
class Schedule:
    tilings: tuple[tuple[str, Tiling], ...]  # by kernel name
    fusion: Fusion = Fusion()

    def with_tiling(self, kernel: str, tiling: Tiling) -> "Schedule":
        return Schedule(tuple({**dict(self.tilings), kernel: tiling}.items()), self.fusion)


EVERY_JOIN, NO_JOIN = Fusion(True, 8), Fusion(False, 0)


def with_joins(fusion: Fusion, joins: Fusion) -> Fusion:
    return replace(fusion, column_sums=joins.column_sums, unshared_axes=joins.unshared_axes)
