"""Load and cache the photos of the user's empty cell that `backgrounds=` names."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from simreal_gen.assets.library import AssetIndex, prepare_assets
from simreal_gen.assets.store import Arrays, cached_arrays, content_key, read_cached
from simreal_gen.core.arrays import Array
from simreal_gen.core.errors import SimrealError
from simreal_gen.datasets.real.fingerprints import fingerprint
from simreal_gen.datasets.shards.manifest import TunedPhoto
from simreal_gen.engine.cameras import camera_hashes, check_cameras
from simreal_gen.engine.config import RunConfig
from simreal_gen.randomizers.camera.intrinsics import IntrinsicsDrawer

log = logging.getLogger(__name__)

MAX_FRAMES = 100
_KIND = "backgrounds"
_SHAPE_TOLERANCE = 0.02
_GREY_LEVELS = 3  # between a grey video's channels, after its codec


def prepare_run_assets(config: RunConfig) -> AssetIndex:
    """Prepare the assets, and cache the background photos at the size of the images."""
    check_cameras(config)
    assets = prepare_assets(config) if config.backgrounds is None else _with_backgrounds(config)
    return replace(assets, hashes=assets.hashes | camera_hashes(config))


def _with_backgrounds(config: RunConfig) -> AssetIndex:
    assert config.backgrounds
    import cv2

    from simreal_gen.datasets.real.image_set import open_image_set

    lens = IntrinsicsDrawer(config.camera).nominal
    images = open_image_set(Path(config.backgrounds), False, MAX_FRAMES, purpose="learn")
    for note in images.notes:
        log.info(f"backgrounds: {note}")
    if len(images) > MAX_FRAMES:
        log.info(f"backgrounds: took {MAX_FRAMES} of the {len(images)} images, evenly spaced.")
    frames, all_grey = [], True
    for item in images.spread(MAX_FRAMES):
        if abs(item.width / item.height * lens.height / lens.width - 1) > _SHAPE_TOLERANCE:
            raise SimrealError(
                f"backgrounds={config.backgrounds}: {item.name} is {item.width} x {item.height}, "
                f"another shape than the images' {lens.width} x {lens.height}. Use frames of one "
                "camera, and check camera.calibration, camera.width and camera.height."
            )
        method = cv2.INTER_AREA if item.width > lens.width else cv2.INTER_CUBIC
        rgb = cv2.resize(item.load(), (lens.width, lens.height), interpolation=method)
        frames.append(key := content_key(rgb))
        cached_arrays(_KIND, key, partial(_png_entry, rgb))
        all_grey = all_grey and np.ptp(rgb[::4, ::4], axis=2).max() <= _GREY_LEVELS
    if all_grey and "bayer" in config.sensor.color.stated():
        log.warning("the backgrounds are grey. For a mono camera, add sensor.color=mono.")
    assets = prepare_assets(config)
    hashes = assets.hashes | {_KIND: content_key(frames)}
    return replace(assets, backgrounds=tuple(frames), hashes=hashes)


def load_background(key: str) -> Array:
    """Read a background from the cache as uint8 (H, W, 3). Workers lack the original files."""
    from simreal_gen.datasets.shards.codecs import decode_rgb

    if (arrays := read_cached(_KIND, key)) is None:
        raise SimrealError("A background has gone from the cache. Run the same command again.")
    return decode_rgb(arrays["png"].tobytes())


def background_fingerprints(assets: AssetIndex) -> list[TunedPhoto]:
    """Fingerprint the backgrounds, so that a model trained on them is not scored on them."""
    return [TunedPhoto(fingerprint=fingerprint(load_background(key))) for key in assets.backgrounds]


def _png_entry(rgb: Array) -> Arrays:
    from simreal_gen.datasets.shards.codecs import encode_png

    return {"png": np.frombuffer(encode_png(rgb), np.uint8)}
