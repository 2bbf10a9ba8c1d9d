"""Trials as JSON lines: for `--log`, and in the compile cache, from where the next run resumes an unfinished search."""

import contextlib
import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from codegen.runtime.executors import cache
from codegen.schedule.search.tuned import schedule_from_json, schedule_to_json
from codegen.schedule.tiling import Schedule
from codegen.tuner.search import Resources, Trial


def append_trial(path: Path, trial: Trial, about: Mapping[str, Any]) -> None:
    record = {
        **about,
        "status": trial.status,
        "microseconds": round(trial.microseconds, 3) if trial.status == "ok" else None,
        "schedule": schedule_to_json(trial.schedule),
        "kernels": [asdict(kernel) for kernel in trial.kernels],
        "detail": trial.detail,
    }
    with path.open("ab", buffering=0) as file:  # one write, so that lines from several threads stay whole
        file.write(json.dumps(record).encode() + b"\n")


class Journal:
    """The trials of the search that `key` identifies, those of earlier runs included."""

    def __init__(self, key: object) -> None:
        self._path = cache.folder() / f"trials-{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.jsonl"
        self.trials: dict[Schedule, Trial] = {}
        for line in self._path.read_bytes().splitlines() if self._path.exists() else ():
            with contextlib.suppress(ValueError, LookupError, TypeError):  # a kill cut the line short
                record = json.loads(line)
                schedule, time = schedule_from_json(record["schedule"]), record["microseconds"] or math.inf
                kernels = tuple(Resources(**kernel) for kernel in record["kernels"])
                self.trials[schedule] = Trial(schedule, record["status"], time, kernels, record["detail"])

    def add(self, trial: Trial) -> None:
        self.trials[trial.schedule] = trial
        append_trial(self._path, trial, {})

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)
