"""Samples as BOP's tools take them: through a pinhole, with a pose that fits each mask."""

from collections.abc import Iterable
from typing import NamedTuple

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage import Location, list_folder
from simreal_gen.datasets.export.destination import Destination
from simreal_gen.datasets.export.undistort import BopView, Undistorter
from simreal_gen.datasets.export.views import image_member
from simreal_gen.datasets.ground_truth import GroundTruth, is_skewed, read_ground_truth
from simreal_gen.datasets.manifest import Manifest
from simreal_gen.datasets.reader import Sample
from simreal_gen.datasets.real.bop_camera import parse_camera
from simreal_gen.datasets.verify import model_faults
from simreal_gen.scene.camera import Intrinsics


class Converted(NamedTuple):
    truth: GroundTruth
    view: BopView
    is_undistorted: bool

    @property
    def obj_ids(self) -> list[int]:
        return [pose["obj_id"] for pose in self.truth.poses]


def has_parts(sample: Sample) -> bool:
    """bop_toolkit's readers fail on an image without instances, so it is kept from them."""
    return sample.spans["gt.json"][1] > len(b"[]")


def convert(sample: Sample, undistorter: Undistorter) -> Converted:
    truth = read_ground_truth(sample)
    if lens := _distorting_lens(truth):
        view = undistorter.view(sample, lens, truth)
    else:
        members = [m for m in (image_member(sample), "depth.png") if m in sample.spans]
        kinds = [kind for kind in ("mask", "mask_visib") if f"{kind}.json" in sample.spans]
        masks = {kind: list(sample.json(kind).values()) for kind in kinds}
        view = BopView({member: sample.read(member) for member in members}, masks)
    pinhole = {key: value for key, value in truth.camera.items() if not key.startswith("cam_dist")}
    return Converted(truth._replace(camera=pinhole), view, lens is not None)


def _distorting_lens(truth: GroundTruth) -> Intrinsics | None:
    lens = parse_camera(truth.camera, truth.camera["width"], truth.camera["height"])
    return None if lens is None or lens.is_pinhole else lens


def unsupported_effect(samples: Iterable[Sample]) -> str | None:
    """What would put these samples' stored poses off their masks in BOP's tools, if anything."""
    for truth in map(read_ground_truth, samples):
        if _distorting_lens(truth):
            return "lens distortion"
        if any(is_skewed(truth.camera, pose) for pose in truth.poses):
            return "a rolling shutter"
    return None


def copy_models(models: Location, manifest: Manifest, out: Destination) -> None:
    """Twice, as BOP's scripts take pose errors on `models_eval/`."""
    names = [name for name, size in list_folder(models).items() if size is not None]
    for name, fault in model_faults(models.parent, manifest).items():
        raise SimrealError(f"{models / name}: {fault}. Run the command that made the set again.")
    for name in names:
        data = (models / name).read_bytes()
        for folder in ("models", "models_eval"):
            out.write(f"{folder}/{name}", data)
