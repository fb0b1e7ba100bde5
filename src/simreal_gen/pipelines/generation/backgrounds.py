"""`backgrounds=`: photos of the user's empty cell, the keys that they imply, and their cache."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from simreal_gen.assets.library import AssetIndex, prepare_assets
from simreal_gen.assets.store import Arrays, cached_arrays, content_key, read_cached
from simreal_gen.core.arrays import Array
from simreal_gen.core.errors import SimrealError
from simreal_gen.datasets.fingerprints import fingerprint
from simreal_gen.datasets.manifest import TunedPhoto
from simreal_gen.randomizers.intrinsics import IntrinsicsDrawer, calibrated_camera

if TYPE_CHECKING:
    from simreal_gen.datasets.image_set import ImageSet
    from simreal_gen.pipelines.run_config import RunConfig

log = logging.getLogger(__name__)

MAX_FRAMES = 100
_KIND = "backgrounds"
_SHAPE_TOLERANCE = 0.02
_GREY_LEVELS = 3  # between a grey video's channels, after its codec
# The photo does not move, so neither may the camera that is to line up with it.
_FIXED_CAMERA = {
    "views": 1,
    "camera.mount.jitter_m": 0,
    "camera.mount.jitter_deg": 0,
    "camera.focal_scale": 1,
    "camera.principal_shift": 0,
    "camera.distortion_scale": 1,
}


def background_defaults(config: "RunConfig") -> dict[str, Any]:
    """What unset keys mean with `backgrounds`."""
    camera, first = config.camera, _open(config, 1)[0]
    keys: dict[str, Any] = {"clutter.enabled": False}
    if camera.calibration is None:
        width, height = first.width, first.height
        scale = camera.width / width if camera.width else (camera.height or height) / height
        keys |= {"camera.width": round(width * scale), "camera.height": round(height * scale)}
    return keys | _FIXED_CAMERA if camera.mount.position_m else keys


def check_backgrounds(config: "RunConfig") -> None:
    """Only parts are drawn, so whatever else hides them must be where the photo shows it."""
    camera, layout = config.camera, config.layout
    if config.clutter.enabled:
        raise SimrealError(
            "With backgrounds= only the parts are drawn, so clutter would be invisible. "
            "Set clutter.enabled=false."
        )
    if any(choice.name == "shelf" and choice.enabled for choice in config.plugin_choices):
        raise SimrealError(
            "With backgrounds=, the random shelf would hide parts where the photos show none. "
            "Use scene=tabletop, with your own shelf as fixtures=."
        )
    needs = {
        "camera.mount.position_m": camera.mount.position_m,
        "camera.calibration or camera.fov_deg": camera.calibration or camera.fov_deg,
        "layout.bin or layout.bin_size_m": layout.bin or layout.bin_size_m,
    }
    if layout.kind == "bin" and (missing := [keys for keys, given in needs.items() if not given]):
        raise SimrealError(
            "With backgrounds=, the bin must be where the photos show it. "
            f"Set {'; '.join(missing)}. Without a bin, use scene=tabletop."
        )


def prepare_run_assets(config: "RunConfig") -> AssetIndex:
    """`prepare_assets`, and the backgrounds at the images' size."""
    if config.camera.calibration is not None:
        calibrated_camera(config.camera)  # for its warnings, which workers do not repeat
    if config.backgrounds is None:
        return prepare_assets(config)
    import cv2

    lens, images = IntrinsicsDrawer(config.camera).nominal, _open(config, MAX_FRAMES)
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
        filter_ = cv2.INTER_AREA if item.width > lens.width else cv2.INTER_CUBIC
        rgb = cv2.resize(item.load(), (lens.width, lens.height), interpolation=filter_)
        frames.append(key := content_key(rgb))
        cached_arrays(_KIND, key, partial(_packed, rgb))
        all_grey = all_grey and np.ptp(rgb[::4, ::4], axis=2).max() <= _GREY_LEVELS
    if all_grey and "bayer" in config.sensor.color.stated():
        log.warning("the backgrounds are grey. For a mono camera, add sensor.color=mono.")
    assets = prepare_assets(config)
    hashes = assets.hashes | {_KIND: content_key(frames)}
    return replace(assets, backgrounds=tuple(frames), hashes=hashes)


def load_background(key: str) -> Array:
    """uint8 (H, W, 3), from the cache, which is all that a worker has."""
    from simreal_gen.datasets.images import decode_rgb

    if (arrays := read_cached(_KIND, key)) is None:
        raise SimrealError("A background has gone from the cache. Run the same command again.")
    return decode_rgb(arrays["png"].tobytes())


def background_fingerprints(assets: AssetIndex) -> list[TunedPhoto]:
    """A model learns these photos, so it must not be scored on them."""
    return [TunedPhoto(fingerprint=fingerprint(load_background(key))) for key in assets.backgrounds]


def _packed(rgb: Array) -> Arrays:
    from simreal_gen.datasets.images import encode_png

    return {"png": np.frombuffer(encode_png(rgb), np.uint8)}


def _open(config: "RunConfig", max_frames: int) -> "ImageSet":
    from simreal_gen.datasets.image_set import open_image_set

    path = Path(config.backgrounds or "")
    if not (path.is_dir() or path.is_file()):
        raise SimrealError(
            f"backgrounds={config.backgrounds}: there is no such file or folder. Name an image, a "
            "folder of them or a video on this machine; record a live camera first."
        )
    if path.is_dir() and Path(str(config.folder)).resolve().is_relative_to(path.resolve()):
        raise SimrealError(
            f"out={config.folder} lies in backgrounds={path}, where its files would be taken for "
            "photos. Choose a folder outside it."
        )
    return open_image_set(path, False, max_frames, purpose="learn")
