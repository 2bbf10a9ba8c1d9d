"""What the compile workers do: list a schedule's neighbours, compile them, and check results against NumPy."""

import functools
import hashlib
import pickle
from collections.abc import Mapping
from dataclasses import dataclass, replace

from codegen import pipeline
from codegen.checker import draw_inputs, expect
from codegen.checker.expected import Verdict
from codegen.host.repeats import spared_gradients
from codegen.ir.nodes import Symbol
from codegen.ir.walk import find
from codegen.reference import Array
from codegen.runtime.executors import KernelCall, compile_for
from codegen.runtime.passes import Pass, Staged, pass_of
from codegen.schedule.device import Device
from codegen.schedule.search.tuned import Problem, problem_of
from codegen.schedule.tiling import Schedule, Tiling
from codegen.tuner.jobs import Job, Task
from codegen.tuner.search import Resources
from codegen.tuner.shrinking import shrink


@dataclass(frozen=True)
class Built:
    """A pass whose kernels are in the compile cache."""

    schedule: Schedule
    kernels: tuple[Resources, ...]
    text_digest: str  # a hash of the kernels' source
    pickled: bytes  # a `Staged`; the main process only passes it on to the timing worker

    @property
    def staged(self) -> Staged:
        staged: Staged = pickle.loads(self.pickled)
        return staged


@dataclass(frozen=True)
class Setup:
    """What all the trials of a task share."""

    task: Task
    default: Built
    training: Built | None  # makes the saved values that a backward reads
    problem: Problem
    results: tuple[str, ...]  # the tensors that the pass writes
    fewest_bytes: int


@functools.lru_cache(maxsize=256)
def _pass(job: Job, stage: str) -> Pass:
    return pass_of(job.call, stage, absent=spared_gradients(job.call.spec))


def build(task: Task, device: Device, schedule: Schedule | None = None) -> Built:
    """Compiles the task's pass with that schedule, which must be legal for it, or else with the default."""
    one = _pass(task.job, task.stage)
    schedule = schedule or one.schedule(task.target, card=device)
    staged = one.staged(one.program(task.target, schedule, device))
    compiled = compile_for(task.target, staged.calls, device.architecture)
    kernels = tuple(
        Resources(call.source.name, call.programs, call.source.threads, c.registers, c.spilled_bytes, c.shared_bytes)
        for call, c in zip(staged.calls, compiled, strict=True)
    )
    digest = hashlib.sha256("".join(call.source.text for call in staged.calls).encode()).hexdigest()
    calls = tuple(map(_without_body, staged.calls))
    return Built(schedule, kernels, digest, pickle.dumps(replace(staged, calls=calls)))


def _without_body(call: KernelCall) -> KernelCall:
    """A launch needs the kernel's text and parameters. Unpickling its body would cost the GPU's worker milliseconds."""
    return replace(call, source=replace(call.source, kernel=replace(call.source.kernel, body=())))


def adapt(task: Task, schedule: Schedule, device: Device) -> Schedule:
    """The schedule, changed where it is not legal for the task or the device."""
    return _pass(task.job, task.stage).schedule(task.target, schedule, device)


def neighbours(task: Task, schedule: Schedule, kernel: str, device: Device) -> list[Schedule]:
    """The schedules that differ from this one by one step in that kernel's tiling."""
    one = _pass(task.job, task.stage)
    near = pipeline.neighbours(one.op, one.variant, one.values, task.target, one.blocks, schedule, device)

    def step(tiling: Tiling) -> Schedule:
        """Splitting a reduction, or joining it again, adds or removes a kernel."""
        same_kernels = bool(tiling.programs) == bool(dict(schedule.tilings)[kernel].programs)
        stepped = schedule.with_tiling(kernel, tiling)
        return stepped if same_kernels else adapt(task, stepped, device)

    return [step(tiling) for tiling in near.get(kernel, [])]


def set_up(task: Task, device: Device, schedule: Schedule | None = None) -> Setup:
    """`schedule`, if given, takes the place of the default."""
    call, one = task.job.call, _pass(task.job, task.stage)
    reads_saved = any(tensor.saved for tensor in one.op.inputs)
    return Setup(
        task,
        build(task, device, schedule),
        build(replace(task, stage="training"), device) if reads_saved else None,
        problem_of(call.spec, call.choices, one.op, one.values),
        tuple(one.op.inplace.get(tensor.name, tensor.name) for tensor in one.op.outputs if tensor.name in one.views),
        task.job.fewest_bytes(task.stage),
    )


def set_up_small(task: Task, device: Device, schedule: Schedule) -> tuple[Setup, dict[str, Array]]:
    """The schedule on a case that is small enough for the reference, and that case's inputs."""
    large = _pass(task.job, task.stage)
    blocks: dict[str, int] = {}
    for launch in large.program(task.target, schedule, device).plan.launches:
        for index, block in launch.kernel.blocks.items():
            for name in {symbol.name.partition(".")[0] for symbol in find(Symbol, index.extent)}:
                blocks[name] = max(blocks.get(name, 1), block)
    small = replace(task, job=shrink(task.job, blocks))
    if _pass(small.job, task.stage).variant != large.variant:
        schedule = adapt(small, schedule, device)
    return set_up(small, device, schedule), draw_inputs(small.job.call)


def compare_with_reference(task: Task, arrays: Mapping[str, Array], results: Mapping[str, Array]) -> Verdict:
    """Checks the `results` that the task's pass gave for the inputs in `arrays`."""
    call = task.job.call
    if task.stage == "backward":
        return expect(call, arrays, "backward", spared_gradients(call.spec)).compare(results)
    outputs = {name: results[call.op.inplace.get(name, name)] for name in call.outputs}
    return expect(call, arrays, "forward").compare(outputs)
