"""A warehouse: a JSON manifest, and shards that hold images, boxes and masks as float32."""

import functools
import hashlib
import math
import struct
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from examples.detector.frames import FileError, Frame, box_problem, read_json

LAYOUT = struct.Struct("<4s7I6Q")
FIXED = {"magic": b"TWH1", "version": 1, "dtype": 0, "endianness": 0, "channels": 3}
LISTED = ("samples", "width", "height", "channels", "max_boxes")  # the manifest repeats these


class Header(NamedTuple):
    magic: bytes
    version: int
    dtype: int
    endianness: int
    width: int
    height: int
    channels: int
    max_boxes: int
    samples: int
    images_at: int
    boxes_at: int
    masks_at: int
    metadata_at: int = 0
    checksum_at: int = 0


def read_warehouse(manifest: Path) -> list[Frame]:
    """Checks every shard now. Images stay on disk until their batch is made."""
    shards, frames = read_json(manifest).get("shards"), []
    if not isinstance(shards, list) or not shards:
        raise FileError(manifest, "the manifest has no shards")
    for at, entry in enumerate(shards):
        for key, kind in {"relative_path": str, **dict.fromkeys(LISTED, int)}.items():
            if not isinstance(entry, dict) or type(entry.get(key)) is not kind:
                raise FileError(manifest, f"shard {at} needs `{key}`, as {'a path' if kind is str else 'an integer'}")
        path = manifest.parent / entry["relative_path"]
        try:
            frames += _shard(path, entry)
        except (OSError, ValueError) as error:
            raise FileError(path, error) from error
    if not frames:
        raise FileError(manifest, "its shards have no samples")
    return frames


def _shard(path: Path, entry: dict[str, Any]) -> list[Frame]:
    header, length = _header(path, entry), path.stat().st_size
    image, slots = (3, header.height, header.width), (header.samples, header.max_boxes)
    parts = {
        "images": (header.images_at, (header.samples, *image)),
        "boxes": (header.boxes_at, (*slots, 4)),
        "masks": (header.masks_at, slots),
    }
    for name, (start, shape) in parts.items():
        if start < LAYOUT.size:
            raise FileError(path, f"its {name} start at byte {start}, inside the header")
        if (stop := start + 4 * math.prod(shape)) > length:
            raise FileError(path, f"the shard is cut off: its {name} end at byte {stop}, but it has {length} bytes")
    if (expected := entry.get("checksum_sha256")) is not None:
        with path.open("rb") as file:
            found = hashlib.file_digest(file, "sha256").hexdigest()
        if found != str(expected).lower():
            raise FileError(path, f"wrong checksum: its SHA-256 is {found}, but the manifest says {expected}")
    frames = []
    for at, (boxes, mask) in enumerate(
        zip(_floats(path, *parts["boxes"]), _floats(path, *parts["masks"]), strict=True)
    ):
        if np.isnan(mask).any():
            raise FileError(path, f"the mask of sample {at} has a NaN")
        for box in (present := boxes[mask >= 0.5]):
            if problem := box_problem(box):
                raise FileError(path, f"a box of sample {at} {problem}: {box.tolist()}")
        pixels = functools.partial(_floats, path, header.images_at + 4 * math.prod(image) * at, image)
        frames.append(Frame(path, (header.width, header.height), present, pixels))
    return frames


def _header(path: Path, entry: dict[str, Any]) -> Header:
    with path.open("rb") as file:
        start = file.read(LAYOUT.size)
    if len(start) < LAYOUT.size:
        raise FileError(path, f"the shard is cut off: it has {len(start)} bytes, and a header takes {LAYOUT.size}")
    header = Header(*LAYOUT.unpack(start))
    for source, values in {"the format needs": FIXED, "the manifest says": {key: entry[key] for key in LISTED}}.items():
        for key, value in values.items():
            if getattr(header, key) != value:
                raise FileError(path, f"its header has {key} {getattr(header, key)!r}, but {source} {value!r}")
    if not header.width or not header.height:
        raise FileError(path, "its images have no pixels")
    return header


def _floats(path: Path, start: int, shape: tuple[int, ...]) -> Any:
    try:
        return np.fromfile(path, "<f4", math.prod(shape), offset=start).reshape(shape)
    except (OSError, ValueError) as error:
        raise FileError(path, f"the shard changed while it was in use: {error}") from error
