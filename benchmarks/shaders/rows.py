"""The rows of the main benchmark that a shader can be held to."""

from dataclasses import replace

from benchmarks.rows import Row, convolution, resize, streaming

SHADERS = ("wgsl", "glsl")
CONTENDERS = ("cuda", *SHADERS)


def rows() -> list[Row]:
    """Each in float32, which is the only float that shaders have. A case names its op, so no two are alike."""
    found = [*streaming(), *resize(), *(row for row in convolution() if row.family == "grouped")]
    return [*{(row.op, row.case): _in_float32(row) for row in found}.values()]


def _in_float32(row: Row) -> Row:
    job = replace(row.job, workload=replace(row.job.workload, dtype="float32"))
    return replace(row, case=f"{row.op}:{row.case}", job=job)
