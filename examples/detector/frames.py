"""Frames from either data source, and batches of them."""

import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np


class FileError(Exception):
    """A file that cannot be used, and why."""

    def __init__(self, path: Path, problem: object) -> None:
        super().__init__(f"{path}: {getattr(problem, 'strerror', None) or problem}")


class Frame(NamedTuple):
    path: Path  # of the file that holds the image
    size: tuple[int, int]  # width and height
    boxes: Any  # [N, 4]: x0, y0, x1, y1 in 0..1
    pixels: Callable[[], Any]  # reads the image, as [3, H, W] in 0..1


class Batch(NamedTuple):
    images: Any  # [B, 3, H, W]
    truth: Any  # [B, max_boxes, 4]
    mask: Any  # [B, max_boxes]


def read_json(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise FileError(path, error) from error
    except (ValueError, RecursionError) as error:
        raise FileError(path, f"it is not JSON: {error}") from error
    if not isinstance(document, dict):
        raise FileError(path, "it must hold a JSON object")
    return document


def box_problem(box: Any) -> str | None:
    if not np.isfinite(box).all():
        return "has a NaN or an infinity"
    return "has reversed corners" if box[0] > box[2] or box[1] > box[3] else None


def group(frames: Sequence[Frame], batch_size: int) -> list[Sequence[Frame]]:
    """The frames of each batch, in order. The last batch may be smaller."""
    groups = [frames[start : start + batch_size] for start in range(0, len(frames), batch_size)]
    for a, b in itertools.chain.from_iterable(map(itertools.pairwise, groups)):
        if a.size != b.size:
            sizes = ["{}x{}".format(*frame.size) for frame in (b, a)]
            raise FileError(b.path, f"its image is {sizes[0]}, but {a.path} in the same batch has {sizes[1]}")
    return groups


def batches(groups: Sequence[Sequence[Frame]], max_boxes: int) -> Iterator[Batch]:
    for frames in groups:
        truth, mask = np.zeros((len(frames), max_boxes, 4), np.float32), np.zeros((len(frames), max_boxes), np.float32)
        for at, frame in enumerate(frames):
            kept = frame.boxes[:max_boxes]
            truth[at, : len(kept)], mask[at, : len(kept)] = kept, 1
        yield Batch(np.stack([frame.pixels() for frame in frames]), truth, mask)
