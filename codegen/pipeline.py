"""The stages of the compiler, in order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from codegen.autodiff.passes import Passes, passes
from codegen.backends import cuda, triton
from codegen.backends.shaders import ShaderBackend
from codegen.backends.shaders.dialects import DIALECTS
from codegen.backends.source import KernelSource
from codegen.ir.nodes import Apply
from codegen.ir.op import Op
from codegen.ir.spec import Blocks
from codegen.ir.walk import allow_deep_recursion, find
from codegen.schedule.cluster import Cluster
from codegen.schedule.search.choose import choose_schedule, neighbours
from codegen.schedule.search.tuned import TunedRow
from codegen.schedule.shaping.passes import fuse
from codegen.schedule.targets import TARGETS, UnsupportedError, require_dtypes
from codegen.schedule.tiling import Schedule
from codegen.schedule.variant import Variant
from codegen.tiles.kernel import Kernel
from codegen.tiles.late_plan import plan_late
from codegen.tiles.launches import plan_launches
from codegen.tiles.plan import Plan

__all__ = ["BACKENDS", "Passes", "Program", "choose_schedule", "compile_late", "compile_op", "neighbours", "passes"]


class Backend(Protocol):
    def print_kernel(self, kernel: Kernel) -> KernelSource: ...

    def with_helpers(self, kernels: str) -> str: ...


BACKENDS: dict[str, Backend] = {"triton": triton, "cuda": cuda, **{name: ShaderBackend(name) for name in DIALECTS}}


@dataclass(frozen=True, eq=False)
class Program:
    plan: Plan
    sources: Mapping[Kernel, KernelSource]  # for each of the plan's launches


@allow_deep_recursion
def compile_op(op: Op, variant: Variant, schedule: Schedule, target: str, prefix: str) -> Program:
    """One of the ops that `passes` gives, as kernels whose names start with `prefix`. A pure function."""
    require_dtypes(target, variant)
    if op.always_double and "float64" not in TARGETS[target].dtypes:
        raise UnsupportedError(f"{op.name} asks for float64, which the {target} target does not have")
    variant = TARGETS[target].restrict(variant)
    clusters = fuse(op, variant, schedule.fusion)
    if TARGETS[target].is_shader and (
        ordered := next((each for each in clusters.clusters if _needs_order(each)), None)
    ):
        raise UnsupportedError(f"{op.name} has a kernel that the {target} target cannot express: {ordered.reason}")
    return _printed(plan_launches(op, variant, clusters, schedule, TARGETS[target], prefix), target)


@allow_deep_recursion
def compile_late(
    forward: Op, op: Op, target: str, blocks: Blocks, prefix: str, tuned: Sequence[TunedRow] = ()
) -> Program:
    """One of the passes of `forward` for any call: its plan chooses among the kernels, and gives them their tiles."""
    return _printed(plan_late(forward, op, TARGETS[target], blocks, prefix, tuned), target)


def _needs_order(cluster: Cluster) -> bool:
    """Shaders have no barrier for memory here, no loop on the host and no keys for floats."""
    functions = {node.function for node in find(Apply, *cluster.expressions)}
    return bool(cluster.phases or cluster.host_loop) or not functions.isdisjoint(("ordinal", "short_ordinal"))


def _printed(plan: Plan, target: str) -> Program:
    return Program(plan, {launch.kernel: BACKENDS[target].print_kernel(launch.kernel) for launch in plan.launches})
