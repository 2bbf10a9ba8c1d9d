"""Random specs, called with random sizes, dtypes, strides and schedules, against the reference.

PYTHONPATH=. python tests/random_runs.py --seconds 300        # on all cores, and on the GPU if there is one
PYTHONPATH=. python tests/random_runs.py --seed 17 --seed 40  # those alone, each with its spec and its call
"""

import contextlib
import itertools
import os
import random
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import click
from conftest import CACHES, why_no_gpu
from forms import as_if_large
from random_specs import BATCH, is_over_pairs, random_spec
from random_steps import STEP_COUNTS, STEPS, has_steps
from trials import at_random, by_default, verdict

from codegen.autodiff.adjoint import gradient
from codegen.checker.batches import Lost, run_batches
from codegen.checker.cases import Case
from codegen.checker.expected import Verdict
from codegen.checker.gradients import finite_differences
from codegen.checker.inputs import draw_inputs, upstream_views
from codegen.checker.numpy_target import run_numpy
from codegen.checker.routes import run_built
from codegen.checker.sizes import make_legal, work
from codegen.checker.trial import prepare
from codegen.errors import CallError
from codegen.frontend import read_spec
from codegen.host.call import bind
from codegen.host.cores import usable_cores
from codegen.host.views import dense_strides
from codegen.host.workloads import bind_workload, free_sizes
from codegen.ir.dtypes import FLOATS, ITEM_SIZES
from codegen.ir.spec import Workload
from codegen.reference.products import matrix_products
from codegen.runtime.passes import Pass
from codegen.schedule.targets import TARGETS, UnsupportedError

FORMULA = "formula"  # in place of a target: the derived gradient against finite differences
NUMPY = "numpy"
BUILT = "-built"  # after a target: the files that `codegen build` writes, in place of the call's own kernels
LENGTHS = (0, 1, 1, 2, 3, 3, 4, 5, 7, 8, 8, 12, 15, 16, 16, 17, 24, 31, 32, 33, 40, 64, 65, 100, 128, 257, 1024, 4099)
DTYPES = (*[["float32"]] * 4, ["float16"], ["bfloat16"], ["bfloat16"], ["float64"], FLOATS)
PATIENCE = 180  # seconds after which a run is taken to hang


class Run(NamedTuple):
    seed: int
    target: str
    budget: int  # the most points in an index space

    @property
    def is_shader(self):
        return self.target not in (FORMULA, NUMPY) and TARGETS[self.target.removesuffix(BUILT)].is_shader


def random_case(spec, run):
    chance, budget = random.Random(run.seed), run.budget
    choices = {name: chance.choice(options) for name, options in spec.choices.items()}
    op = spec.op(choices)
    names = free_sizes(spec, op)
    has_tiles = is_over_pairs(run.seed) or matrix_products(op)
    lengths = [n for n in LENGTHS if 15 <= n <= 65] if has_tiles and chance.random() < 0.7 else LENGTHS
    numbers = {name: chance.choice(lengths) for name in names} | {"p": chance.randint(1, 4)}
    halvable = 3
    if is_over_pairs(run.seed):
        numbers[BATCH] = chance.randint(1, 3)
        halvable = 3 if lengths is LENGTHS else 32  # whatever the budget, a side keeps the 16 that tensor cores take
    if has_steps(run.seed):
        numbers |= {name: chance.choice(STEP_COUNTS if name == STEPS else LENGTHS[:10]) for name in names}
    while work(op, numbers) > budget and (large := [name for name in names if numbers[name] >= halvable]):
        numbers[chance.choices(large, [numbers[name] ** 0.5 for name in large])[0]] //= 2
    numbers = make_legal(op, numbers | {"gain": 0.75})
    sizes = {name: _factors(numbers[name], chance) if name in op.groups else numbers[name] for name in names}
    params = choices | {"p": numbers["p"], "gain": chance.choice([0.75, -1.25])}
    absent = [tensor.name for tensor in op.inputs if tensor.default is not None and chance.random() < 0.3]
    floats, irregular = chance.choice(DTYPES), chance.choice([0, 0.3, 1])
    floats, integers = (["float32"], ["int32"]) if run.is_shader else (floats, ["int32", "int64"])
    dtypes = {
        tensor.name: chance.choice(floats if tensor.dtype == "float" else integers)
        for tensor in op.inputs
        if tensor.dtype in ("float", "int")
    }

    def strewn(views):
        views = {name: _strided(view, chance) if chance.random() < irregular else view for name, view in views.items()}
        if run.target == "triton" + BUILT:  # PyTorch has no negative strides
            return {name: view._replace(strides=tuple(map(abs, view.strides))) for name, view in views.items()}
        return views

    inputs = strewn(bind_workload(spec, Workload("random", sizes, params), absent, dtypes).inputs)
    upstream = strewn(upstream_views(bind(spec, inputs, params)))
    gradients = [f"d_{name}" for name in op.differentiable if name in inputs]
    unwanted = [name for each in (gradients, list(upstream)) for name in each[1:] if chance.random() < 0.2]
    end = chance.choice([None, None, None, "huge", "huge", "tiny"])
    return Case(end or "ordinary", inputs, params, upstream, frozenset(unwanted), end=end)


def _factors(size, chance):
    shape = [size]
    for _ in range(chance.randint(0, 2)):
        factor = chance.choice([n for n in (1, 2, 3, 4, 5) if shape[-1] % n == 0])
        shape[-1:] = factor, shape[-1] // factor
    return () if shape == [1] else tuple(shape)


def _strided(view, chance):
    """Its axes in any order, some with gaps, reversed or broadcast, and at any offset."""
    rank = len(view.shape)
    padded = [max(size, 1) + chance.choice([0, 0, 1, 4]) for size in view.shape]
    step = chance.choice([1, 1, 1, 2, 3])
    strides = dense_strides(padded, chance.sample(range(rank), rank))
    strides = tuple(stride * step * chance.choice([1] * 8 + [-1, 0]) for stride in strides)
    return view._replace(strides=strides, address=chance.choice([0, 0, 1, 2, 5]) * ITEM_SIZES[view.dtype])


def judge(text, run):
    """The verdict, and the call in words."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "sample.yaml")).write_text(text)
        spec = read_spec(path)
        try:
            case = random_case(spec, run)
        except CallError as error:
            return Verdict("skipped", f"no legal call: {error}"), ""
        words = f"{case.name} values\n{case}"
        if run.target == NUMPY:
            return run_numpy(prepare(spec, case, 0)), words
        if run.target.endswith(BUILT):
            target = run.target.removesuffix(BUILT)
            return run_built(prepare(spec, case, 0), target, None if why_no_gpu() else 0), words
        if run.target != FORMULA:
            program = random.Random(run.seed).choice([by_default, Pass.late_program, *[at_random(run.seed)] * 4])
            with as_if_large() if has_steps(run.seed) and run.seed % 8 == 1 else contextlib.nullcontext():
                return verdict(spec, case, run.target, program), words
        call = case.bind(spec)
        if not call.op.differentiable:
            return Verdict("skipped", "it has no gradients"), str(case)
        return finite_differences(call, draw_inputs(call), gradient(call.op)), str(case)


def _answer(run):
    try:
        return judge(random_spec(run.seed), run)
    except UnsupportedError as error:  # Triton and CUDA have to take every legal spec
        return Verdict("skipped" if run.is_shader else "failed", str(error)), ""
    except Exception:
        return Verdict("failed", traceback.format_exc(limit=-4)), ""


@click.command(help=__doc__)
@click.option("--seconds", default=60.0, help="After these, runs that have not ended are dropped.")
@click.option("--first", default=0, help="The seed to count up from.")
@click.option("--seed", "seeds", type=int, multiple=True, help="Run only this one, and print it.")
@click.option("--targets", default=f"{FORMULA},{NUMPY},triton,cuda", help=f"Any target, with or without `{BUILT}`.")
@click.option("--budget", default=2**16, help="The most points in an index space. Triton's interpreter wants 2^9.")
@click.option("--workers", default=usable_cores())
def main(seconds, first, seeds, targets, budget, workers):
    batches = [
        [Run(seed, target, budget) for target in targets.split(",")]
        for seed in seeds or range(first, first + int(20 * workers * seconds))
    ]
    counts, failed, ran, compared, start = Counter(), set(), set(), 0, time.monotonic()
    with tempfile.TemporaryDirectory() as caches:
        os.environ.update({name: os.path.join(caches, name) for name in CACHES}, OMP_NUM_THREADS="1")
        # After a kernel's fault, a process cannot use its GPU again.
        answers = run_batches(_answer, batches, workers, PATIENCE, lambda answer: answer[0].status == "failed")
        with contextlib.closing(answers):
            for run, answer in itertools.takewhile(lambda _: seeds or time.monotonic() < start + seconds, answers):
                found, call = (Verdict("failed", answer.reason), "") if isinstance(answer, Lost) else answer
                counts[run.target, found.status] += 1
                ran.add(run.seed)
                compared += found.compared
                if seeds:
                    click.echo(f"seed {run.seed}, {run.target}: {found.status} {found.detail}\n{call}\n")
                elif found.status == "failed":
                    click.echo(f"seed {run.seed}, {run.target}: {found.detail.strip()[-300:]}")
                failed |= {run.seed} if found.status == "failed" else set()
    for seed in seeds:
        click.echo(f"# seed {seed}\n{random_spec(seed)}")
    where = "emulated" if why_no_gpu() else "on the GPU"
    click.echo(f"{len(ran)} specs in {time.monotonic() - start:.0f} s, {where}; {compared:,} elements compared")
    click.echo("\n".join(f"{target}: {count} {status}" for (target, status), count in sorted(counts.items())))
    click.echo(f"failed seeds: {' '.join(map(str, sorted(failed))) or 'none'}")
    raise SystemExit(bool(failed) or not compared)


if __name__ == "__main__":
    import random_runs  # workers find a function by the name of its module

    random_runs.main()
