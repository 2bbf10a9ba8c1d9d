"""Many processes, threads and calls, with the real cuda-bindings and NVRTC over a stand-in for the driver."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from codegen.runtime.executors import cache

FOLDER = Path(__file__).parents[1] / "fake_driver"


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    library = tmp_path_factory.mktemp("driver") / "libcuda.so.1"
    command = ["g++", "-shared", "-fPIC", FOLDER / "driver.cpp", "-Wl,-soname,libcuda.so.1", "-o", library]
    subprocess.run(command, check=True)

    def start(script, *arguments):
        env = os.environ | {"LD_PRELOAD": str(library), "PYTHONPATH": os.pathsep.join(sys.path)}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen([sys.executable, FOLDER / script, *arguments], env=env, text=True, **pipes)

    return start


def lines_of(process):
    output, errors = process.communicate()
    assert process.returncode == 0, errors
    return output.splitlines()


def test_launches_reach_the_driver_whole_and_a_warm_cache_needs_no_triton(start):
    triton = "grid 5 block 64 shared 8 stream {} x 4096 y 8192 n 150 scale 0.25 add 1 then 2 3 0 0"
    cuda = "grid 5 block 64 shared 0 stream {} x 4096 y 8192 n 150 scale 0.25 add 1 dtype 3 axes 2: 2 3"
    expected = [line.format(stream) for line in (triton, cuda) for stream in (0, 77, 78)]
    assert lines_of(start("launch.py")) == expected
    assert lines_of(start("launch.py", "triton")) == expected  # the disk cache has the kernel by now


def test_eight_processes_start_on_one_cold_cache(start, tmp_path, monkeypatch):
    monkeypatch.setenv("CODEGEN_CACHE_DIR", str(tmp_path))
    with ExitStack() as stack:
        processes = [stack.enter_context(start("calls.py", "once")) for _ in range(8)]
        assert [each.stdout.readline() for each in processes] == ["ready\n"] * 8
        for each in processes:
            print(file=each.stdin, flush=True)
        assert [lines_of(each) for each in processes] == [["1"]] * 8
    assert [path.suffix for path in tmp_path.iterdir()] == [".entry"]
    assert lines_of(start("calls.py", "with_warm_cache")) == ["1"]


def test_a_writer_that_is_killed_leaves_no_entry_and_its_draft_goes_after_a_day(tmp_path, monkeypatch):
    monkeypatch.setenv("CODEGEN_CACHE_DIR", str(tmp_path))
    script = "import os, runpy, sys; runpy.run_path(sys.argv[1])['file']"
    script += "('key', '.txt', lambda path: (path.write_text('half'), os.kill(os.getpid(), 9)))"
    for _ in range(2):
        assert subprocess.run([sys.executable, "-c", script, cache.__file__]).returncode == -signal.SIGKILL
    old, recent = tmp_path.iterdir()
    os.utime(old, (0, 0))
    entry = cache.file("key", ".txt", lambda path: path.write_text("whole"))
    assert entry.read_text() == "whole"
    assert set(tmp_path.iterdir()) == {entry.parent, recent}


def test_the_cache_keeps_a_users_folder_that_is_named_like_a_draft(tmp_path, monkeypatch):
    monkeypatch.setenv("CODEGEN_CACHE_DIR", str(tmp_path))
    (folder := tmp_path / "unfinished-chapters").mkdir()
    (folder / "one.txt").write_text("mine")
    os.utime(folder, (0, 0))
    cache.text_file("new", ".txt")
    assert (folder / "one.txt").read_text() == "mine"


def test_the_cache_survives_racing_threads_and_a_damaged_entry(tmp_path, monkeypatch):
    monkeypatch.setenv("CODEGEN_CACHE_DIR", str(tmp_path))
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: cache.value("key", lambda: "whole"), range(32))) == {"whole"}
    assert cache.value("key", lambda: "made again") == "whole"
    next(tmp_path.glob("*/*.pickle")).write_bytes(b"")
    assert cache.value("key", lambda: "made again") == "made again"


def test_the_emulator_makes_truncated_files_again(tmp_path):
    script = "import codegen, numpy; print(codegen.load('softmax', 'cuda', emulate=True)(numpy.ones(2, 'f')))"
    settings = {"cwd": FOLDER.parent.parent, "env": os.environ | {"CODEGEN_CACHE_DIR": str(tmp_path)}, "text": True}
    assert subprocess.check_output([sys.executable, "-c", script], **settings) == "[0.5 0.5]\n"
    for path in tmp_path.rglob("*.so"):
        os.truncate(path, path.stat().st_size // 2)
    assert subprocess.check_output([sys.executable, "-c", script], **settings) == "[0.5 0.5]\n"


def test_past_its_size_the_cache_drops_what_has_not_been_used_for_longest(tmp_path, monkeypatch):
    monkeypatch.setenv("CODEGEN_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "MOST_BYTES", 2500)
    used, stale, recent = (cache.text_file(letter * 1000, ".txt") for letter in "abc")
    (foreign := tmp_path / "notes.txt").write_text("d" * 3000)
    for age, path in enumerate([foreign, used.parent, stale.parent, recent.parent]):
        os.utime(path, (age, age))
    assert cache.text_file("a" * 1000, ".txt") == used
    cache._tidy.cache_clear()  # as a minute later
    cache.text_file("new", ".txt")
    assert [path.exists() for path in (foreign, used, stale, recent)] == [True, True, False, True]


def test_each_thread_launches_with_its_own_arguments_and_stream(start):
    assert lines_of(start("calls.py", "from_threads")) == ["2000"]


def test_memory_stays_flat_over_100000_calls_with_changing_batch_sizes(start):
    pytest.importorskip("torch")
    before, after, launches = map(int, lines_of(start("calls.py", "with_changing_batch_sizes")))
    assert launches == 100_000
    assert after - before < 200  # one object kept for each new size would make 400
