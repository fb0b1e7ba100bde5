"""Checks a run's cameras before it starts, and hashes the files that they name."""

from collections.abc import Iterator
from pathlib import Path

from simreal_gen.assets.store import file_hash
from simreal_gen.augment.depth.config import DepthSensor
from simreal_gen.augment.depth.placement import color_from_depth, depth_lens
from simreal_gen.core.errors import SimrealError
from simreal_gen.engine.config import RunConfig
from simreal_gen.randomizers.camera.intrinsics import IntrinsicsDrawer, calibrated_camera
from simreal_gen.randomizers.camera.mount import check_pose
from simreal_gen.randomizers.camera.rig import RigDrawer
from simreal_gen.randomizers.camera.rig_config import section_of_camera
from simreal_gen.scene.camera import Intrinsics


def depth_cameras(config: RunConfig) -> Iterator[tuple[str, DepthSensor, Intrinsics]]:
    """Yield each depth camera's section, its keys and its nominal lens."""
    for name, sensor in config.sensors.items():
        section = _depth_section(name)
        color = IntrinsicsDrawer(config.rig[name]).nominal
        yield section, sensor.depth, depth_lens(sensor.depth, color, section)


def _depth_section(camera: str) -> str:
    return f"cameras.{camera}.sensor.depth" if camera else "sensor.depth"


def check_cameras(config: RunConfig) -> None:
    """Refuse lenses, poses and outputs that cannot be, and warn of doubtful ones."""
    for name, camera in config.rig.items():
        if camera.calibration is not None:
            calibrated_camera(camera)  # for its warnings, which workers do not repeat
        # A shelf's origin is on its lowest board with parts, which a camera need not see.
        if camera.mount.is_fixed and config.layout.kind != "shelf":
            lens = IntrinsicsDrawer(camera).nominal
            check_pose(camera.mount, lens, f"{section_of_camera(name)}.mount")
    if "disparity" in config.outputs and not RigDrawer(config).stereo_partners:
        raise SimrealError(
            "outputs: disparity needs a rectified pair: two cameras with one lens and no "
            "distortion, as in cameras={left: {}, right: {relative_to: left, baseline_m: 0.06}}. "
            "For other pairs, clean_depth and the poses give the correspondences."
        )
    _check_depth_cameras(config)


def _check_depth_cameras(config: RunConfig) -> None:
    """Refuse an unusable lens or pose, and infrared images that no camera would take."""
    for section, depth, _ in depth_cameras(config):
        color_from_depth(depth, section)
    sensors = config.sensors.values()
    takes = (s.enabled and s.depth.enabled and s.depth.kind == "active_stereo" for s in sensors)
    if "infrared" in config.outputs and not any(takes):
        raise SimrealError(
            "outputs: only a stereo camera takes infrared images. Set "
            "sensor.depth.kind=active_stereo, with the sensor enabled, or leave infrared out."
        )


def camera_hashes(config: RunConfig) -> dict[str, str]:
    """Return the hashes of all calibration and pose files, by their keys."""
    return RigDrawer(config).hashes | depth_camera_hashes(config)


def depth_camera_hashes(config: RunConfig) -> dict[str, str]:
    """Return the hashes of the depth cameras' files alone."""
    return {
        f"{_depth_section(name)}.{key}": file_hash(Path(path).expanduser())
        for name, sensor in config.sensors.items()
        for key in ("calibration", "color_from_depth")
        if isinstance(path := getattr(sensor.depth, key), str)
    }
