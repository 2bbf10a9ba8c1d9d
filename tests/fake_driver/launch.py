"""Launches on the second card: with no context, with the first card's, and with its own.

The arguments name modules that must not get imported.
"""

import contextlib
import sys

import numpy as np
from small_kernels import call_of, row_sum

from codegen.runtime.executors import driver, executor

for target in ("triton", "cuda"):
    call = call_of(row_sum(target), np.zeros(1, np.float32), np.zeros(1), 150, 0.25, True, (2, 3), programs=5)
    (launch,) = executor(target, 1).prepare([call])
    for stream, current in ((0, None), (77, 0), (78, 1)):
        with contextlib.nullcontext() if current is None else driver.Gpu(current).current():
            before = int(driver.api().cuCtxGetCurrent()[1])
            launch([4096, 8192], stream)
            assert int(driver.api().cuCtxGetCurrent()[1]) == before
assert driver.Gpu(1).name == "Fake card"
assert sys.modules.keys().isdisjoint(["torch", *sys.argv[1:]])
