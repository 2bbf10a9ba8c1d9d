"""One contender on one row. This runs in workers, which keep what they compiled until it has been timed."""

import contextlib
import math

import torch

from benchmarks.converted import pairs, penalty
from benchmarks.converted.rows import CONTENDERS, contenders_of
from benchmarks.rows import Row
from benchmarks.suites import Cell, Suite
from codegen.tuner.card import Card


def warm(card: Card, row: Row, name: str) -> Cell:
    # The workers share the card now, and each will have it alone.
    with contextlib.suppress(torch.OutOfMemoryError):
        (penalty.warm if name == "penalty" else pairs.warm)(card, row, name)
    return {}


def measure(card: Card, row: Row, name: str) -> Cell:
    return (penalty.measure if name == "penalty" else pairs.measure)(card, row, name)


def profile(card: Card, row: Row, name: str) -> Cell:
    return (penalty.profile if name == "penalty" else pairs.profile)(card, row, name)


# The slowest to compile start first.
SUITE = Suite(contenders_of, CONTENDERS, ("penalty", "converted"), warm, measure, profile, 0.7, math.inf)
