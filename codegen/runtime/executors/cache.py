"""Files that are expensive to make, shared between processes.

An entry is a folder that holds one such file and its checksum. It is named after a hash of all that it depends on, and
appears by an atomic rename. So no lock is needed: a process that is killed leaves no half entry, and two that race make
the same one.
"""

import atexit
import contextlib
import functools
import hashlib
import os
import pickle
import re
import shutil
import tempfile
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

Value = TypeVar("Value")

MOST_BYTES = 2**30
# Only these are ever removed, since the user may keep other things in the folder. The tuner writes the trials.
_OURS = re.compile(r"[0-9a-f]{32}\.entry|trials-[0-9a-f]{32}\.jsonl")
_OUR_DRAFTS = re.compile(r"unfinished-[0-9a-f]{32}-\w+")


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
    """The file for `repr(key)`. If it is missing or damaged, `make` writes it to the path that it is given."""
    name = hashlib.sha256(repr((key, suffix)).encode()).hexdigest()[:32]
    entry = folder() / f"{name}.entry"
    if not _is_sound(entry):
        _tidy(entry.parent, int(time.time() // 60))
        with tempfile.TemporaryDirectory(prefix=f"unfinished-{name}-", dir=entry.parent) as scratch:
            (draft := Path(scratch, "entry")).mkdir()
            make(draft / (name + suffix))
            (draft / "checksum").write_bytes(_checksum(draft))
            if entry.exists() and not _is_sound(entry):
                shutil.rmtree(entry, ignore_errors=True)
            try:
                draft.rename(entry)
            except OSError:
                if not _is_sound(entry):  # else another process was first
                    raise
    with contextlib.suppress(OSError):
        os.utime(entry)  # the time of its last use
    return entry / (name + suffix)


def _files(entry: Path) -> list[Path]:
    return sorted(path for path in (entry, *entry.rglob("*")) if path.is_file())


def _checksum(entry: Path) -> bytes:
    return repr([zlib.crc32(path.read_bytes()) for path in _files(entry) if path.name != "checksum"]).encode()


def _is_sound(entry: Path) -> bool:
    """A power failure or a full disk can cut a file short, and loading such a library crashes the process."""
    try:
        return (entry / "checksum").read_bytes() == _checksum(entry)
    except OSError:
        return False


@functools.lru_cache(maxsize=1)
def _tidy(parent: Path, minute: int) -> None:
    """Removes the drafts of killed writers, and past `MOST_BYTES` the least recently used entries.

    `minute` is only for `lru_cache`, which so lets this run once a minute at most.
    """
    entries = []
    for path in parent.iterdir():
        with contextlib.suppress(OSError):  # another process took it meanwhile
            if _OURS.fullmatch(path.name):
                entries.append((path.stat().st_mtime, sum(each.stat().st_size for each in _files(path)), path))
            elif _OUR_DRAFTS.fullmatch(path.name) and time.time() - path.stat().st_mtime > 24 * 3600:
                shutil.rmtree(path)  # no writer that is alive takes a day
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        if (total := total + size) > MOST_BYTES:
            with contextlib.suppress(OSError):
                shutil.rmtree(path) if path.is_dir() else path.unlink()


def text_file(text: str, suffix: str) -> Path:
    return file(text, suffix, lambda path: path.write_text(text, encoding="utf-8"))


def value(key: object, make: Callable[[], Value]) -> Value:
    """What `make` gives, pickled in the cache under `repr(key)`."""
    path = file(key, ".pickle", lambda path: path.write_bytes(pickle.dumps(make())))
    found: Value = pickle.loads(path.read_bytes())
    return found
