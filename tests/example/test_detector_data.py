"""The detector's two data sources, and the file that each error names."""

import json
import math
import re
import struct

import numpy as np
import pytest
from PIL import ExifTags, Image

from examples.detector.captures import read_captures
from examples.detector.frames import FileError, batches, group
from examples.detector.warehouse import read_warehouse

IMAGES = np.arange(48, dtype="<f4").reshape(2, 3, 2, 4)
BOXES = np.array([[[9, 9, 0, 0], [0, 0, 0.5, 1]], [[0, 0, 1, 1], [0, 0.5, 1, 1]]], "<f4")
# The masks come first, so a reader must follow the offsets.
SHARD = struct.pack("<4s7I6Q", b"TWH1", 1, 0, 0, 4, 2, 3, 2, 2, 96, 288, 80, 0, 0)
SHARD += struct.pack("<4f", 0, 1, 1, 1) + IMAGES.tobytes() + BOXES.tobytes()
ENTRY = {"relative_path": "shard.bin", "samples": 2, "width": 4, "height": 2, "channels": 3, "max_boxes": 2}


def warehouse(folder, shard=SHARD, **changes):
    (folder / "shard.bin").write_bytes(shard)
    (folder / "manifest.json").write_text(json.dumps({"shards": [ENTRY | changes]}))
    return read_warehouse(folder / "manifest.json")


def captures(folder, *logs):
    Image.new("RGB", (4, 2), (255, 51, 0)).save(folder / "wide.png")
    Image.new("L", (2, 2)).save(folder / "square.png")
    (folder / "cut.png").write_bytes((folder / "wide.png").read_bytes()[:45])
    for at, log in enumerate(logs):
        whole = log if isinstance(log, str) else json.dumps({"image": "wide.png", "image_present": True, **log})
        (folder / f"{at}.json").write_text(whole)
    return list(batches(group(read_captures(folder, folder), 2), 2))


def test_a_shard_is_read_and_its_boxes_are_cut_or_padded(tmp_path):
    (cut,), (padded,) = (batches(group(warehouse(tmp_path), 5), slots) for slots in (1, 3))
    assert cut.images.tolist() == IMAGES.tolist() and cut.truth.tolist() == [[[0, 0, 0.5, 1]], [[0, 0, 1, 1]]]
    assert padded.mask.tolist() == [[1, 0, 0], [1, 1, 0]] and not padded.truth[padded.mask == 0].any()


@pytest.mark.parametrize(
    ("message", "changes"),
    [
        ("shard.bin: the shard is cut off: its boxes end at byte 352", {"shard": SHARD[:-1]}),
        ("shard.bin: the shard is cut off: it has 10 bytes", {"shard": SHARD[:10]}),
        ("shard.bin: wrong checksum", {"checksum_sha256": "0" * 64}),
        ("shard.bin: its header has magic b'TWH2'", {"shard": b"TWH2" + SHARD[4:]}),
        ("shard.bin: its header has samples 2, but the manifest says 3", {"samples": 3}),
        ("shard.bin: a box of sample 1 has a NaN", {"shard": SHARD[:-4] + struct.pack("<f", math.nan)}),
        ("gone.bin: No such file", {"relative_path": "gone.bin"}),
        ("manifest.json: shard 0 needs `width`", {"width": "4"}),
    ],
)
def test_a_bad_shard_is_named(tmp_path, message, changes):
    with pytest.raises(FileError, match=re.escape(message)):
        warehouse(tmp_path, **changes)


def test_a_manifest_needs_shards(tmp_path):
    (tmp_path / "empty.json").write_text('{"shards": []}')
    with pytest.raises(FileError, match=r"empty\.json: the manifest has no shards"):
        read_warehouse(tmp_path / "empty.json")


def test_capture_logs_take_either_spelling_and_either_kind_of_box(tmp_path):
    both = {"bbox_norm": [0, 0, 0.5, 1], "bbox_px": [0, 0, 1, 1]}
    pixels = {"bbox_norm": None, "bbox_px": [1, 1, 2, 3]}
    logs = [{"labels": [{}, both]}, {"image": "gone.png", "image_present": False}, {"polyp_labels": [pixels] * 3}]
    (batch,) = captures(tmp_path, *logs)
    assert batch.truth.tolist() == [[[0, 0, 0.5, 1], [0, 0, 0, 0]], [[0.25, 0.5, 0.5, 1]] * 2]
    assert batch.mask.tolist() == [[1, 0], [1, 1]] and batch.images.shape == (2, 3, 2, 4)
    assert batch.images[1, :, 1, 3].tolist() == pytest.approx([1, 0.2, 0])


def test_sixteen_bits_are_scaled(tmp_path):
    Image.fromarray(np.array([[0, 255, 13107, 65535]], np.uint16)).save(tmp_path / "deep.png")
    (batch,) = captures(tmp_path, {"image": "deep.png", "labels": []})
    np.testing.assert_allclose(batch.images, [[[[0, 1 / 257, 0.2, 1]]] * 3], rtol=1e-6)


@pytest.mark.parametrize("name", ["photo.jpg", "photo.png", "photo.tiff"])
def test_a_photo_is_turned_as_a_viewer_shows_it(tmp_path, name):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # the left edge goes to the top
    Image.fromarray(np.repeat(np.uint8([[255, 0]] * 8), 8, axis=1)).save(tmp_path / name, exif=exif)
    (batch,) = captures(tmp_path, {"image": name, "labels": [{"bbox_px": [0, 0, 8, 8]}]})
    assert batch.truth[0, 0].tolist() == [0, 0, 1, 0.5]
    assert batch.images[0, 0].round().tolist() == [[1] * 8] * 8 + [[0] * 8] * 8


def test_hidden_files_are_no_labels(tmp_path):
    (tmp_path / "._0.json").write_bytes(b"\0\5\26\7\0\2\0\0Mac OS X")
    (batch,) = captures(tmp_path, {"labels": []})
    assert len(batch.images) == 1


@pytest.mark.parametrize(
    ("message", "log"),
    [
        ("gone.png: the image of .*1.json is missing", {"image": "gone.png", "labels": []}),
        ("cut.png: the image of .*1.json cannot be read", {"image": "cut.png", "labels": []}),
        (
            "square.png: its image is 2x2, but .*wide.png in the same batch has 4x2",
            {"image": "square.png", "labels": []},
        ),
        ("1.json: the bbox_px of label 0 has a NaN", {"labels": [{"bbox_px": [0, 0, math.nan, 1]}]}),
        ("1.json: the bbox_px of label 1 has reversed corners", {"labels": [{}, {"bbox_px": [2, 0, 1, 1]}]}),
        ("1.json: the bbox_norm of label 0 is outside 0..1", {"labels": [{"bbox_norm": [0, 0, 1, 1.5]}]}),
        ("1.json: the bbox_norm of label 0 must be four numbers", {"labels": [{"bbox_norm": [0, 0, 1, "1"]}]}),
        ("1.json: `labels` must be a list", {}),
        ("1.json: it is not JSON", '{"image": '),
    ],
)
def test_a_bad_capture_is_named(tmp_path, message, log):
    with pytest.raises(FileError, match=message):
        captures(tmp_path, {"labels": []}, log)
