"""A small made-up data set: bright rectangles on dark noise, in both formats."""

import hashlib
import itertools
import json
from pathlib import Path

import numpy as np
from PIL import Image

from examples.detector.frames import Batch
from examples.detector.warehouse import LAYOUT, LISTED, Header

MOST_BOXES = 3


def draw(frames: int, side: int = 32, slots: int = MOST_BOXES, seed: int = 0) -> Batch:
    """Each frame has up to three boxes. Pixels are whole 255ths, so that both formats hold the same numbers."""
    random = np.random.default_rng(seed)
    images = random.integers(0, 64, (frames, 3, side, side))
    truth, mask = np.zeros((frames, slots, 4), np.float32), np.zeros((frames, slots), np.float32)
    for frame in range(frames):
        for slot in range(random.integers(min(MOST_BOXES, slots) + 1)):
            x0, y0 = low = random.integers(0, side // 2, 2)
            x1, y1 = low + random.integers(side // 4, side // 2 + 1, 2)
            images[frame, :, y0:y1, x0:x1] = random.integers(128, 256, (3, 1, 1))
            truth[frame, slot], mask[frame, slot] = np.array([x0, y0, x1, y1]) / side, 1
    return Batch(images.astype(np.float32) / 255, truth, mask)


def write_captures(data: Batch, labels: Path, images: Path) -> None:
    for folder in (labels, images):
        folder.mkdir(parents=True, exist_ok=True)
    for at, (image, boxes, mask) in enumerate(zip(*data, strict=True)):
        name = f"frame_{at:05}"
        Image.fromarray(np.rint(image * 255).astype(np.uint8).transpose(1, 2, 0)).save(images / f"{name}.png")
        found = [{"bbox_norm": box.tolist()} for box in boxes[mask > 0]]
        log = {"image": f"{name}.png", "image_present": True, "labels": found}
        (labels / f"{name}.json").write_text(json.dumps(log))


def write_warehouse(data: Batch, manifest: Path, shard_size: int = 20) -> None:
    shards = []
    for number, start in enumerate(range(0, len(data.images), shard_size)):
        parts = [part[start : start + shard_size].astype("<f4") for part in data]
        (samples, channels, height, width), slots = parts[0].shape, parts[2].shape[1]
        offsets = itertools.accumulate([LAYOUT.size, parts[0].nbytes, parts[1].nbytes])
        header = Header(b"TWH1", 1, 0, 0, width, height, channels, slots, samples, *offsets)
        content = LAYOUT.pack(*header) + b"".join(part.tobytes() for part in parts)
        path = manifest.with_name(f"shard_{number}.bin")
        path.write_bytes(content)
        sizes = {key: getattr(header, key) for key in LISTED}
        shards.append({"relative_path": path.name, **sizes, "checksum_sha256": hashlib.sha256(content).hexdigest()})
    manifest.write_text(json.dumps({"shards": shards}))
