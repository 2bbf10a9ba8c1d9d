"""A run's JSON as tables: Markdown for the docs, and a short text for the terminal."""

import math
import re
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from benchmarks.rows import COMPILED, FILES, OURS, PEERS, SHORT, UNTUNED, all_rows, kind_of_call
from benchmarks.targets import FILE_KINDS, Measured, Results, faults, file_shares, judge, measured, over_eager
from codegen.cli.reporting import table as aligned

TITLES = {
    "streaming": "Streaming ops",
    "detection": "Detection",
    "resize": "Resize",
    "grouped": "Depthwise and grouped convolution",
    "dense": "Dense convolution",
    "linear": "Linear layer",
    "fused": "Other fused ops",
}
WORST = 5  # rows that the table of the generated files names


def _number(value: float, suffix: str = "") -> str:
    return (
        "-"
        if math.isnan(value)
        else f"{value:.{0 if value >= 100 else 1 if value >= 10 or not suffix else 2}f}{suffix}"
    )


def _times(each: Measured, contender: str) -> str:
    times = [each.time(contender, stage) for stage in each.row.stages]
    return "-" if all(map(math.isnan, times)) else " + ".join(map(_number, times))


def _shares(each: Measured, contender: str) -> str:
    shares = [each.share(contender, stage) for stage in each.row.stages]
    return "-" if any(map(math.isnan, shares)) else " / ".join(f"{100 * share:.0f}" for share in shares)


def _megabytes(each: Measured, contenders: Sequence[str]) -> str:
    """Of the fastest of them."""
    fastest = [name for name in contenders if each.time(name) == each.fastest(contenders)]
    return _number(each.cell(fastest[0])["peak_bytes"] / 1e6) if fastest else "-"


def _columns(each: Measured) -> dict[str, str]:
    row = each.row
    return {
        "Workload": f"{row.op} {row.case} {SHORT[row.dtype]}",
        "Limit": " + ".join(_number(each.result["limit"][stage]) for stage in each.row.stages),
        "Triton": _times(each, "triton"),
        "CUDA": _times(each, "cuda"),
        "% of limit, Triton": _shares(each, "triton"),
        "% of limit, CUDA": _shares(each, "cuda"),
        "Ours, both": _number(each.fastest(OURS)),
        "Untuned, both": _number(each.fastest(UNTUNED)),
        "Eager, both": _number(each.time("eager")),
        "Compiled, both": _number(each.fastest(list(COMPILED))),
        "Speed-up": _number(each.speedup(OURS), "x"),
        "MB, ours": _megabytes(each, OURS),
        "MB, peer": _megabytes(each, PEERS),
    }


def _family_table(results: Results, family: str) -> list[dict[str, str]]:
    return [_columns(each) for each in measured(results, family) if each.result]


def _published_table(results: Results) -> list[dict[str, str]]:
    rows, table = measured(results, "published"), []
    for dtype, short in SHORT.items():
        for reduction in ("none", "mean"):
            line = {"dtype": short, "Reduction": reduction}
            for target, title in zip(OURS, ("Triton", "CUDA"), strict=True):
                for stage in ("forward", "backward"):
                    ratios = [r for r in over_eager(rows, target, dtype, reduction, stage).values() if r > 0]
                    summary = f"{statistics.fmean(ratios):.2f}x ({min(ratios):.2f}x)" if ratios else "-"
                    line[f"{title} {stage}"] = summary
            table += [line] if set(list(line.values())[2:]) != {"-"} else []
    return table


def _label(name: str) -> str:
    """A row's name without its family."""
    return " ".join(name.split("/")[1:])


def _files_table(results: Results) -> list[dict[str, str]]:
    table = []
    for kind in FILE_KINDS:
        every = file_shares(results, kind)
        if ranked := sorted((share, name) for name, share in every.items() if not math.isnan(share)):
            table.append(
                {
                    "File": kind.title,
                    "Rows": f"{len(ranked)}" if len(ranked) == len(every) else f"{len(ranked)} of {len(every)}",
                    "Geometric mean": f"{statistics.geometric_mean(share for share, _ in ranked):.2f}x",
                    "Least": f"{ranked[0][0]:.2g}x",
                    "Worst rows": "; ".join(f"{_label(name)} ({share:.2g}x)" for share, name in ranked[:WORST]),
                }
            )
    return table


def _outcome(each: Measured, contender: str) -> str:
    cell = each.cell(contender)
    return "FAILED" if "failure" in cell else "WRONG" if cell.get("correct") is False else _number(each.time(contender))


def _file_rows(results: Results) -> list[dict[str, str]]:
    """The worst come last, where the end of a log still shows them."""
    ranked = []
    for each in (Measured(row, results.get(row.name, {})) for row in all_rows()):
        if shares := [each.file_share(target) for target, file in zip(OURS, FILES, strict=True) if each.cell(file)]:
            line = {}
            for target, file in zip(OURS, FILES, strict=True):
                line[target], line[f"{target[0]}.file"] = _outcome(each, target), _outcome(each, file)
                line[f"{target[0]}.ratio"] = _number(each.file_share(target), "x")
            line |= {"call": kind_of_call(each.row), "row": _label(each.row.name)}
            ranked.append((min(0 if math.isnan(share) else share for share in shares), line))
    return [line for _, line in sorted(ranked, key=lambda pair: -pair[0])]


def _reached(goal: Mapping[str, Any]) -> str:
    """Three digits, unless a miss would then read as the target itself."""
    short = f"{goal['reached']:.3g}"
    return f"{goal['reached']:.4g}" if short == f"{goal['needed']:.3g}" else short


def _target_table(goals: Sequence[Mapping[str, Any]]) -> list[dict[str, str]]:
    return [
        {"Target": g["target"], "Needed": f"{g['needed']:g}", "Reached": _reached(g), "Status": g["status"]}
        for g in goals
    ]


def _lines(table: Sequence[Mapping[str, str]]) -> list[list[str]]:
    """The heading and the rows, without the columns that are empty."""
    columns = [name for name in table[0] if any(row[name] != "-" for row in table)] if table else []
    return [columns, *([row[name] for name in columns] for row in table)] if table else []


def _heading(document: Mapping[str, Any]) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in document["versions"].items())
    limit = document["limit_bytes_per_second"] / 1e12
    return f"{document['card']} ({versions}). A streaming kernel reaches {limit:.2f} TB/s. Times are in microseconds."


def _markdown_tables(results: Results) -> dict[str, str]:
    tables = {title: _family_table(results, family) for family, title in TITLES.items()}
    tables["Published shapes"] = _published_table(results)
    tables["Generated files"] = _files_table(results)
    # Those of the published shapes are many, and their own table shows them.
    goals = [goal for goal in judge(results) if goal["status"] != "met" or not goal["target"].startswith("published")]
    tables["Targets"] = _target_table(goals)
    found = {}
    for title, table in tables.items():
        if lines := _lines(table):
            lines.insert(1, ["---"] * len(lines[0]))
            found[title] = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    return found


def markdown(document: Mapping[str, Any]) -> str:
    heading = _heading(document) + " `a + b` is forward and backward, and MB is the peak memory beyond the inputs.\n"
    return "\n".join([heading, *(f"### {title}\n\n{t}" for title, t in _markdown_tables(document["rows"]).items())])


def with_new_tables(page: str, results: Results) -> str:
    """Each table under a comment `<!-- its title -->` is replaced, if the run has its rows."""
    tables = _markdown_tables(results)
    return re.sub(r"(?m)^(<!-- (.+) -->\n)((?:\|.*\n)*)", lambda old: old[1] + tables.get(old[2], old[3]), page)


def text(document: Mapping[str, Any]) -> str:
    results, goals = document["rows"], document["targets"]
    shown = {"Workload": "workload", "Limit": "limit", "Triton": "triton", "CUDA": "cuda", "Untuned, both": "untuned"}
    shown |= {"Eager, both": "eager", "Compiled, both": "compiled", "Speed-up": "gain"}
    rows = [{shown[name]: row[name] for name in shown} for family in TITLES for row in _family_table(results, family)]
    problems = [f"{cell}: {why.splitlines()[0][:120]}" for cell, why in faults(results).items()]
    skipped = sum("skipped" in cell for result in results.values() for cell in result["contenders"].values())
    unmet = [goal for goal in goals if goal["status"] != "met" and not goal["target"].startswith("published")]
    counts = [f"{sum(g['status'] == status for g in goals)} {status}" for status in ("met", "missed", "incomplete")]
    closing = f"Targets: {', '.join(counts)}. {len(problems)} cells failed, and {skipped} ran out of time."
    parts = [aligned(_lines(table)) for table in (rows, _published_table(results), _target_table(unmet))]
    parts.append("\n".join([*problems[:8], closing]))
    summary = [{**line, "Worst rows": "-"} for line in _files_table(results)]
    parts += [aligned(_lines(table)) for table in (_file_rows(results), summary)]
    return "\n\n".join([_heading(document), *filter(None, parts)])
