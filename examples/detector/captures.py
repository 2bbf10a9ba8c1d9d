"""Capture logs: an image and a JSON file of labels for each frame."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from examples.detector.frames import FileError, Frame, box_problem, read_json


def read_captures(labels: Path, images: Path) -> list[Frame]:
    """Checks every label and every image now, so that no training is lost to one."""
    if not labels.is_dir():
        raise FileError(labels, "there is no such folder of labels")
    frames = [frame for path in sorted(labels.glob("[!.]*.json")) if (frame := _frame(path, images))]
    if not frames:
        raise FileError(labels, "no .json file here describes a frame with an image")
    return frames


def _frame(path: Path, images: Path) -> Frame | None:
    log = read_json(path)
    present, name, labels = log.get("image_present", True), log.get("image"), log.get("labels", log.get("polyp_labels"))
    if not isinstance(present, bool):
        raise FileError(path, "`image_present` must be true or false")
    if not present:
        return None
    if not isinstance(name, str) or not name:
        raise FileError(path, "`image` must be the path of an image")
    if not isinstance(labels, list) or not all(isinstance(label, dict) for label in labels):
        raise FileError(path, "`labels` must be a list of objects")
    with _opened(images / name, path) as image:
        size = image.size
    boxes = [box for at, label in enumerate(labels) if (box := _box(label, size, path, at)) is not None]
    return Frame(images / name, size, np.reshape(boxes, (-1, 4)), functools.partial(_pixels, images / name, path))


def _box(label: dict[str, Any], size: tuple[int, int], path: Path, at: int) -> Any:
    key = "bbox_px" if label.get("bbox_norm") is None else "bbox_norm"
    if (corners := label.get(key)) is None:
        return None
    if not (isinstance(corners, list) and len(corners) == 4 and all(type(each) in (int, float) for each in corners)):
        raise FileError(path, f"the {key} of label {at} must be four numbers")
    box = np.array([float(str(each)) for each in corners])  # a huge integer so becomes infinite, and does not raise
    outside = "is outside 0..1" if key == "bbox_norm" and (box.min() < 0 or box.max() > 1) else None
    if problem := box_problem(box) or outside:
        raise FileError(path, f"the {key} of label {at} {problem}: {box.tolist()}")
    return box if key == "bbox_norm" else np.clip(box / (size * 2), 0, 1)


def _pixels(path: Path, log: Path) -> Any:
    with _opened(path, log) as image:
        if image.mode.startswith("I"):  # grey in 16 bits, which `convert` would clip at 255
            return np.stack([np.clip(np.asarray(image, np.float32) / 65535, 0, 1)] * 3)
        return np.ascontiguousarray(np.asarray(image.convert("RGB"), np.float32).transpose(2, 0, 1)) / 255


@contextlib.contextmanager
def _opened(path: Path, log: Path) -> Iterator[Image.Image]:
    """Turned as a viewer shows it, since that is what the boxes were drawn on."""
    try:
        with path.open("rb") as file, Image.open(file) as image:  # by name, Pillow garbles a turned TIFF
            ImageOps.exif_transpose(image, in_place=True)
            yield image
    except FileNotFoundError as error:
        raise FileError(path, f"the image of {log} is missing") from error
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise FileError(path, f"the image of {log} cannot be read: {error}") from error
