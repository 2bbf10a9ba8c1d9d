"""What an op does to the program around it, and what that program may do with the op."""

import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
from example_specs import write_spec

import codegen
from codegen.ir.walk import allow_deep_recursion

ROOT = Path(__file__).parents[1]


def python(code, *arguments, cwd=ROOT):
    run = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True, cwd=cwd)
    assert run.returncode == 0, run.stderr[-3000:]
    return run.stdout.split()


def test_the_recursion_limit_is_left_as_it_was():
    code = (
        "import sys, numpy, codegen\n"
        "sys.setrecursionlimit(700)\n"
        "codegen.load('softmax').backward(numpy.ones(3), d_y=numpy.ones(3))\n"
        "try:\n"
        "    codegen.load('softmax')(numpy.ones(3, bool))\n"
        "except ValueError:\n"
        "    print(sys.getrecursionlimit())"
    )
    assert python(code) == ["700"]


def test_the_limit_stays_raised_until_the_last_thread_has_compiled():
    before, entered, leave = sys.getrecursionlimit(), threading.Event(), threading.Event()
    other = threading.Thread(target=allow_deep_recursion(lambda: (entered.set(), leave.wait())), daemon=True)
    allow_deep_recursion(lambda: (other.start(), entered.wait()))()
    during = sys.getrecursionlimit()
    leave.set()
    other.join()
    assert during > before == sys.getrecursionlimit()


def test_a_chain_longer_than_the_limit_still_compiles(tmp_path):
    steps = "".join(f"\n  t{at + 1}[n] = sin(t{at}[n])" for at in range(400))
    text = f"inputs:\n  t0: float[N]\noutputs:\n  y: float[N]\nforward: |{steps}\n  y[n] = t400[n]"
    expected = x = np.ones(2)
    for _ in range(400):
        expected = np.sin(expected)
    for arguments in ({}, {"target": "cuda", "emulate": True}):
        np.testing.assert_allclose(codegen.load(write_spec(tmp_path, "chain", text), **arguments)(x), expected)
