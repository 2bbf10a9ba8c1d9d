"""Holds a spec's kernels against the reference, by the default schedule, a random one, or a late plan."""

import random
from dataclasses import replace
from unittest import mock

import pytest
from conftest import why_no_gpu

from codegen.checker.cases import workload_case
from codegen.checker.routes import run_loaded
from codegen.checker.trial import prepare
from codegen.host.workloads import bind_workload
from codegen.pipeline import neighbours
from codegen.runtime.passes import Pass, pass_of
from codegen.schedule.search import joins
from codegen.schedule.shaping.passes import fuse

_program = Pass.program


def by_default(one_pass, target):
    return _program(one_pass, target)


ROUTES = pytest.mark.parametrize(
    ("target", "program"), [("triton", by_default), ("cuda", by_default), ("triton", Pass.late_program)]
)


def kernels(spec, workload, stage="training"):
    one = pass_of(bind_workload(spec, workload), stage)
    return fuse(one.op, one.variant, one.schedule("triton").fusion).clusters


def at_random(seed):
    """By a schedule some steps from the default, as the tuner might reach it."""

    def program(one_pass, target):
        chance = random.Random(seed)
        # Test cases are small, so the fusions for long rows are reached by lowering the bar.
        with mock.patch.object(joins, "_LONGEST_UNSHARED", chance.choice([joins._LONGEST_UNSHARED, 0])):
            return wander(one_pass, target, chance)

    def wander(one_pass, target, chance):
        schedule = one_pass.schedule(target)
        for _ in range(chance.randint(2, 6)):
            steps = neighbours(one_pass.op, one_pass.variant, one_pass.values, target, one_pass.blocks, schedule)
            for kernel, tilings in steps.items():
                schedule = schedule.with_tiling(kernel, chance.choice(tilings)) if tilings else schedule
        return _program(one_pass, target, one_pass.schedule(target, schedule))

    return program


def verdict(spec, case, target, program=by_default):
    """Forward and backward, on the GPU where there is one."""
    with mock.patch.object(Pass, "program", program):
        return run_loaded(prepare(spec, replace(case, checks=()), 0), target, None if why_no_gpu() else 0)


def assert_right(spec, target="triton", program=by_default, workload=None):
    """On the workload, or else on the spec's test `a`."""
    found = verdict(spec, workload_case(spec, workload or spec.tests["a"]), target, program)
    assert found.status == "passed", found.detail
