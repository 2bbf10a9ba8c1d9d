"""Two runs side by side: what `codegen.load` gained or lost from one checkout to another."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from benchmarks.rows import OURS, UNTUNED, Row
from benchmarks.targets import Measured, Results
from codegen.cli.reporting import table

MOST_LOSS = 0.03
SHOWN = 20


class Change(NamedTuple):
    row: str
    contender: str
    old: float  # microseconds, forward and backward
    new: float  # infinite if it failed, was wrong or ran out of time

    @property
    def ratio(self) -> float:
        return self.new / self.old

    @property
    def is_loss(self) -> bool:
        return self.ratio > 1 + MOST_LOSS


def changes(rows: Sequence[Row], old: Results, new: Results) -> list[Change]:
    """For each cell that the old run timed and the new one has."""
    found = []
    for row in rows:
        before, after = (Measured(row, results.get(row.name, {})) for results in (old, new))
        for name in (*OURS, *UNTUNED):
            if after.cell(name) and not math.isnan(before.time(name)):
                time = after.time(name)
                found.append(Change(row.name, name, before.time(name), math.inf if math.isnan(time) else time))
    return found


def text(found: Sequence[Change]) -> str:
    worst = [["old", "new", "new/old", "contender", "row"]]
    for each in sorted(found, key=lambda each: each.ratio)[-SHOWN:]:
        worst.append([f"{each.old:.1f}", f"{each.new:.1f}", f"{each.ratio:.3f}", each.contender, each.row])
    summary = [["contender", "rows", "geometric mean of new/old", f"over {MOST_LOSS:.0%} slower", "with no new time"]]
    for name in dict.fromkeys(each.contender for each in found):
        mine = [each for each in found if each.contender == name]
        timed = [each for each in mine if math.isfinite(each.new)]
        mean = f"{statistics.geometric_mean(each.ratio for each in timed):.3f}" if timed else "-"
        summary.append([name, f"{len(mine)}", mean, f"{sum(e.is_loss for e in timed)}", f"{len(mine) - len(timed)}"])
    return f"{table(worst)}\n\n{table(summary)}"
