"""Reads a generated set's shards as an `ImageSet`."""

from collections.abc import Callable
from functools import partial

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage import Location
from simreal_gen.datasets.real.fields import reading
from simreal_gen.datasets.real.formats.bop_labels import parse_camera, parse_instances
from simreal_gen.datasets.real.items import ImageItem, ImageSet, Rle
from simreal_gen.datasets.real.masks import compress
from simreal_gen.datasets.shards.format import MANIFEST_NAME
from simreal_gen.datasets.shards.ground_truth import read_ground_truth
from simreal_gen.datasets.shards.manifest import read_manifest
from simreal_gen.datasets.shards.reader import Sample, read_listed

_EXPECTED = "a sample as `run` writes it; `simreal-gen verify` checks the set"


def is_shards(path: Location) -> bool:
    """Return whether a folder holds shards. Other tools write a manifest.json too."""
    return path.is_dir() and any(path.glob("shard-*.tar"))


def read_shards(
    path: Location,
    labels: bool = True,
    keep_scene: Callable[[int], bool] | None = None,
    limit: int | None = None,
) -> ImageSet:
    """Read the first `limit` samples of the scenes that `keep_scene` accepts, maybe none."""
    manifest = read_manifest(path)
    if not manifest.shards:
        raise SimrealError(f"{path / MANIFEST_NAME} lists no shard yet. Let `run` finish.")
    items: list[ImageItem] = []
    for entry in manifest.shards:
        samples = read_listed(path, entry)
        samples = [s for s in samples if keep_scene is None or keep_scene(s.scene_id)]
        room = None if limit is None else limit - len(items)
        items += (sample_item(sample, labels) for sample in samples[:room])
        if len(items) == limit:
            break
    notes = [] if manifest.complete else [f"The set has {manifest.count} of {manifest.n} images."]
    models = path / "models" if (path / "models").is_dir() else None
    return ImageSet(path, "shards", items, manifest.class_names, models, notes)


def sample_item(sample: Sample, labelled: bool) -> ImageItem:
    labels = load_masks = None
    with reading(f"{sample.shard}, sample {sample.key}", _EXPECTED):
        camera = sample.json("camera")
        size = camera["width"], camera["height"]
        intrinsics = parse_camera(camera, *size)
        if labelled:
            _, poses, infos = read_ground_truth(sample)
            labels, kept = parse_instances(poses, infos, size)
            if "mask_visib.json" in sample.spans:
                load_masks = partial(_load_masks, sample, kept)
    ids = sample.scene_id, sample.view
    depth = partial(_load_depth, sample) if "depth.png" in sample.spans else None
    return ImageItem(*ids, sample.key, *size, sample.rgb, labels, load_masks, intrinsics, depth)


def _load_depth(sample: Sample) -> Array:
    with reading(f"{sample.shard}, sample {sample.key}", _EXPECTED):
        scale_m = np.float32(sample.json("camera")["depth_scale"] / 1000)
        return np.asarray(sample.depth(), np.float32) * scale_m


def _load_masks(sample: Sample, kept: list[int]) -> list[Rle]:
    with reading(f"{sample.shard}, sample {sample.key}", _EXPECTED):
        stored = sample.json("mask_visib")
        return [compress(stored[str(index)]) for index in kept]
