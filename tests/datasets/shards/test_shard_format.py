"""Members, shards and the manifest, against independent readers."""

import hashlib
import io
import json
import tarfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from pycocotools import mask as coco

from simreal_gen.core.errors import SimrealError
from simreal_gen.datasets.shards.codecs import (
    decode_rle,
    encode_png,
    encode_rgb,
    encode_rle,
    quantize_depth,
)
from simreal_gen.datasets.shards.encode import encode_sample
from simreal_gen.datasets.shards.manifest import read_manifest
from simreal_gen.datasets.shards.reader import read_shard
from simreal_gen.datasets.shards.writer import pack_sample, seal_shard, write_records, write_shard
from simreal_gen.scene.camera import Camera, Intrinsics
from simreal_gen.scene.frame import NO_BOX, PartLabel

seeded = settings(derandomize=True, deadline=None, max_examples=50)
shapes = array_shapes(min_dims=2, max_dims=2, max_side=9)
CAMERA = Camera(Intrinsics(4, 3, 5.0, 6.0, 1.5, 1.0), np.eye(4))
BLACK = np.zeros((3, 4, 3), np.uint8)


def pillow(data):
    return np.array(Image.open(io.BytesIO(data)))


@seeded
@given(arrays(bool, shapes))
def test_run_lengths_are_cocos(mask):
    rle = encode_rle(mask)
    assert coco.frPyObjects(rle, *mask.shape) == coco.encode(np.asfortranarray(mask, np.uint8))
    assert np.array_equal(decode_rle(rle), mask)


@seeded
@given(arrays(np.uint16, shapes) | arrays(np.uint8, shapes) | arrays(np.uint8, (5, 4, 3)))
def test_pillow_reads_our_pngs_exactly(pixels):
    assert np.array_equal(pillow(encode_png(pixels)), pixels)


def test_jpeg_keeps_red_red_and_mono_mono():
    red = np.full((8, 8, 3), (250, 20, 60), np.uint8)
    assert np.allclose(pillow(encode_rgb(red, "jpg")), red, atol=3)
    assert pillow(encode_rgb(red[..., 0].copy(), "jpg")).shape == (8, 8)


@pytest.mark.parametrize("farthest_m", [0.5, 6.5535, 6.6, 30, 400])
def test_depth_is_never_clipped(farthest_m):
    depth_m = np.linspace(0.2, 1, 12, dtype=np.float32).reshape(3, 4) * farthest_m
    stored, scale_mm = quantize_depth(depth_m)
    assert np.abs(stored * scale_mm - depth_m * 1000.0).max() <= 0.51 * scale_mm
    assert scale_mm == 0.1 or stored.max() > 65535 / 2.6


def test_what_has_no_depth_or_does_not_fit_is_zero():
    depth_m = np.array([[0, np.nan, np.inf, -np.inf, -1, 1e30, 900, *[0.5] * 7]], np.float32)
    stored, scale_mm = quantize_depth(depth_m)
    assert (stored[0] * scale_mm).tolist() == [0] * 7 + [500] * 7
    assert scale_mm <= 0.2


def test_depth_values_come_back_exactly(tmp_path):
    values = np.tile(np.array([0, 1, 256, 65535], np.uint16), (3, 1))
    members = encode_sample(CAMERA, [], BLACK, (values / 10000).astype(np.float32), {})
    write_shard(tmp_path / "shard-000000.tar", {"000000_000000": members})
    [sample] = read_shard(tmp_path / "shard-000000.tar")
    assert sample.depth().dtype == np.uint16
    assert np.array_equal(sample.depth(), values)
    assert sample.json("camera")["depth_scale"] == 0.1


def test_a_hidden_part_is_stored_without_a_visible_box():
    mask, depth_m = np.zeros((3, 4), bool), np.ones((3, 4), np.float32)
    mask[:2, 1:], depth_m[1, 2], depth_m[2, 0] = True, 0, 0
    runs = [np.array(encode_rle(m)["counts"], np.int32) for m in (mask, mask & False)]
    part = PartLabel(0, 7, np.eye(4), (1, 0, 3, 2), NO_BOX, 6, 0, (-1,), *runs)
    members = encode_sample(CAMERA, [part], BLACK, depth_m, {})
    [info] = json.loads(members["gt_info.json"])
    assert (info["bbox_visib"], info["visib_fract"], info["px_count_valid"]) == ([-1] * 4, 0, 5)


def test_an_image_of_another_size_than_its_camera_is_never_stored():
    with pytest.raises(ValueError, match="does not fit"):
        encode_sample(CAMERA, [], BLACK[:2], None, {})


SAMPLES = {f"000000_00000{view}": {"b.json": b"[]" * 300, "a.json": b"{}"} for view in range(3)}


def test_a_shard_is_sorted_timeless_and_hashed(tmp_path):
    entry = write_shard(tmp_path / "shard-000000.tar", SAMPLES)
    assert entry.sha256 == hashlib.sha256((tmp_path / entry.name).read_bytes()).hexdigest()
    with tarfile.open(tmp_path / entry.name) as archive:
        assert archive.getnames() == sorted(archive.getnames())
        assert {(member.mtime, member.uid, member.uname) for member in archive} == {(0, 0, "")}


def test_a_shard_has_no_name_until_whole_and_a_write_may_be_repeated(tmp_path):
    path, records = tmp_path / "shard-000001.tar", [pack_sample(*item) for item in SAMPLES.items()]
    middle = write_records(path, 0, records[:1])
    write_records(path, middle, [b"left by a worker that died" * 999])
    entry = seal_shard(path, write_records(path, middle, records[1:]), 3)
    assert not list(tmp_path.glob("shard-*"))
    assert entry.sha256 == write_shard(tmp_path / "shard-000000.tar", SAMPLES).sha256


def test_a_shard_cut_anywhere_is_an_error(tmp_path):
    path = tmp_path / "shard-000000.tar"
    write_shard(path, SAMPLES)
    whole = path.read_bytes()
    for length in range(0, len(whole), 256):
        path.write_bytes(whole[:length])
        with pytest.raises(SimrealError, match=r"shard-000000\.tar: truncated"):
            read_shard(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "has no manifest.json"),
        ("[]", "not a manifest"),
        ('{"format_version": 2}', "Upgrade"),
        ('{"format_version": 1}', "damaged"),
    ],
)
def test_a_bad_manifest_is_explained(tmp_path, text, message):
    if text:
        (tmp_path / "manifest.json").write_text(text)
    with pytest.raises(SimrealError, match=message):
        read_manifest(tmp_path)
