"""Files that are expensive to make, shared between processes.

An entry is named after a hash of all that it depends on, and appears by an atomic rename. So no lock is needed: a
process that is killed leaves no half entry, and two that race make the same one.
"""

import atexit
import contextlib
import functools
import hashlib
import os
import pickle
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

Value = TypeVar("Value")


def folder() -> Path:
    """`CODEGEN_CACHE_DIR`, else the user's cache. Where that cannot be written, one that lasts for this process."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    path = Path(os.environ.get("CODEGEN_CACHE_DIR") or Path(home, "codegen")).absolute()
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:
        return _temporary_folder()
    return path if os.access(path, os.W_OK) else _temporary_folder()


@functools.cache
def _temporary_folder() -> Path:
    path = tempfile.mkdtemp(prefix="codegen-")
    atexit.register(shutil.rmtree, path, ignore_errors=True)
    return Path(path)


def file(key: object, suffix: str, make: Callable[[Path], object]) -> Path:
    """The entry for `repr(key)`. If there is none, `make` writes it to the path that it is given."""
    path = folder() / (hashlib.sha256(repr(key).encode()).hexdigest()[:32] + suffix)
    if not path.exists():
        _remove_abandoned(path.parent)
        with tempfile.TemporaryDirectory(prefix="unfinished-", dir=path.parent) as scratch:
            draft = Path(scratch, path.name)
            make(draft)
            try:
                draft.replace(path)
            except OSError:
                if not path.exists():  # else it is a folder, and another process was first
                    raise
    return path


@functools.cache
def _remove_abandoned(parent: Path) -> None:
    """What writers left behind when they were killed. No writer that is alive takes a day."""
    for scratch in parent.glob("unfinished-*"):
        with contextlib.suppress(OSError):  # it was finished meanwhile
            if time.time() - scratch.stat().st_mtime > 24 * 3600:
                shutil.rmtree(scratch)


def text_file(text: str, suffix: str) -> Path:
    return file(text, suffix, lambda path: path.write_text(text, encoding="utf-8"))


def value(key: object, make: Callable[[], Value]) -> Value:
    def entry() -> Path:
        return file(key, ".pickle", lambda path: path.write_bytes(pickle.dumps(make())))

    try:
        found: Value = pickle.loads(entry().read_bytes())
    except (pickle.UnpicklingError, EOFError):  # cut short by a power failure
        entry().unlink(missing_ok=True)
        found = pickle.loads(entry().read_bytes())
    return found
