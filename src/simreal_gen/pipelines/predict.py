"""The `predict` command, which runs a trained model on images and draws its detections."""

import json
import logging
import re
import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, Literal

from pycocotools.mask import decode
from pydantic import Field
from tqdm import tqdm

from simreal_gen.core.arrays import Array
from simreal_gen.core.config.load import load_config
from simreal_gen.core.config.section import Count
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage import local_folder
from simreal_gen.core.storage.files import write_atomically
from simreal_gen.core.storage.outputs import require_replaceable
from simreal_gen.core.storage.text import read_json
from simreal_gen.datasets.real.image_set import ImageItem, ImageSet, open_image_set
from simreal_gen.datasets.real.registered import lacks_camera
from simreal_gen.datasets.shards.codecs import encode_rgb
from simreal_gen.evaluation.detections import (
    DETECTIONS_NAME,
    RECORD_NAME,
    Detections,
    encode_detections,
    size_warnings,
)
from simreal_gen.evaluation.poses.estimates import POSES_NAME, PoseEstimates, encode_poses
from simreal_gen.evaluation.prelabels import PrelabelWriter
from simreal_gen.poses.picks_file import PICKS_NAME, encode_picks, pick_rows
from simreal_gen.poses.results import PlacingOptions
from simreal_gen.reports.overlays import class_color, draw_boxes, draw_instances
from simreal_gen.reports.pose_overlays import draw_picks, draw_poses
from simreal_gen.training.settings import Device, Thorough

if TYPE_CHECKING:
    from simreal_gen.training.inference.model import Predictor
    from simreal_gen.training.inference.prediction import Prediction

log = logging.getLogger(__name__)

_RECORD_VERSION = 1
_NAMED = 3
_DRAFT_PREFIX = ".predict-draft-"
_OVERLAYS_NAME, _PRELABELS_NAME = "overlays", "prelabels"


class PredictConfig(PlacingOptions):
    model: str = Field(description="The `out` folder of `train`.")
    images: str = Field(
        description="An image, a folder of images, a labelled set, shards, a video file, or a "
        "camera: 0 or /dev/video0."
    )
    out: str = Field(description="The folder for the detections, poses, picks and overlays.")
    min_score: float = Field(
        0.02, gt=0, le=1, description="Detections with a lower score are left out."
    )
    max_detections: Count = Field(
        300, ge=1, le=10_000, description="The most detections to keep for one image."
    )
    overlay_score: float = Field(
        0.3, ge=0, le=1, description="Detections with a lower score are not drawn."
    )
    overlays: Count = Field(200, ge=0, description="How many of the images get an overlay.")
    prelabels: Literal["boxes", "masks"] | None = Field(
        None,
        description="Also write the images and their confident detections as a model-labelled COCO "
        "set, to correct in CVAT or Label Studio.",
    )
    prelabel_score: float = Field(
        0.4, ge=0, le=1, description="Detections with a lower score get no pre-label."
    )
    max_frames: Count | None = Field(
        None,
        ge=1,
        description="The most frames of a video, evenly spaced, or of a camera. By default all of "
        "a video, and 30 of a camera.",
    )
    depth: bool = Field(True, description="Give poses and picks for the images that have depth.")
    calibration: str | None = Field(
        None,
        description="The camera's calibration file, for poses and picks. By default the set's own "
        "camera, or a camera.json near the photos.",
    )
    thorough: Thorough = False
    device: Device = "auto"


@dataclass(frozen=True)
class PredictResult:
    out: Path
    images: int
    detections: int
    confident: int  # those at `overlay_score` or above
    notes: tuple[str, ...]  # which images were taken, and what looks wrong
    poses: int | None = None  # None if no image had depth

    def __str__(self) -> str:
        lines = [f"Note: {note}" for note in self.notes]
        lines.append(
            f"{self.confident} confident detections ({self.detections} in all) in {self.images} "
            f"image(s): {self.out / DETECTIONS_NAME}"
        )
        if self.poses is not None:
            lines.append(f"{self.poses} poses: {self.out / POSES_NAME}. The picks: {PICKS_NAME}")
        return "\n".join(lines)


def predict(**keys: Any) -> PredictResult:
    """Find parts in images."""
    config = load_config(PredictConfig, keys)
    from simreal_gen.training.inference.model import Predictor

    out = local_folder("out", config.out)
    calibration = Path(config.calibration).expanduser() if config.calibration else None
    images = open_image_set(config.images, False, config.max_frames, calibration=calibration)
    _check_out(out, Path(config.images))
    if config.prelabels:
        require_replaceable(out / _PRELABELS_NAME)  # It may hold corrections by now.
    predictor = Predictor(
        config.model,
        config.device,
        config.min_score,
        config.max_detections,
        config.thorough,
        **config.model_dump(include=set(PlacingOptions.model_fields)),
    )
    if config.prelabels == "masks" and not predictor.info["masks"]:
        raise SimrealError(f"model={config.model} gives no masks. Use prelabels=boxes.")
    images = _with_depth(images, config, predictor, out)
    try:
        out.mkdir(parents=True, exist_ok=True)
        for killed in out.glob(f"{_DRAFT_PREFIX}*"):
            shutil.rmtree(killed)
        with tempfile.TemporaryDirectory(prefix=_DRAFT_PREFIX, dir=out) as draft:
            result = _predict_all(predictor, images, config, Path(draft))
            _publish(Path(draft), out)
    except OSError as error:
        raise SimrealError(f"out={out} cannot be written ({error.strerror}).") from None
    notes = result.notes
    if config.prelabels:
        notes += (f"The model-labelled COCO set to correct is {out / _PRELABELS_NAME}.",)
    return replace(result, out=out, notes=notes)


def _publish(draft: Path, out: Path) -> None:
    """Replace the earlier results. The record goes first, so that it claims whatever follows."""
    for path in [*(_earlier_files(out) or ()), out / DETECTIONS_NAME]:
        path.unlink(missing_ok=True)
    (draft / RECORD_NAME).replace(out / RECORD_NAME)
    for path in list(draft.glob(f"{_OVERLAYS_NAME}/*")):
        (out / _OVERLAYS_NAME).mkdir(exist_ok=True)
        shutil.move(path, out / _OVERLAYS_NAME / path.name)
    for name in (POSES_NAME, PICKS_NAME, DETECTIONS_NAME, _PRELABELS_NAME):
        if (draft / name).exists():
            (draft / name).replace(out / name)


def _check_out(out: Path, images: Path) -> None:
    if images.is_dir() and out.resolve().is_relative_to(images.resolve()):
        raise SimrealError(
            f"out={out} lies in images={images}, where overlays would be taken for photos. "
            "Choose a folder outside it."
        )
    if _earlier_files(out) is None:
        for name in (DETECTIONS_NAME, RECORD_NAME, _OVERLAYS_NAME):
            require_replaceable(out / name)


def _with_depth(
    images: ImageSet, config: PredictConfig, predictor: "Predictor", out: Path
) -> ImageSet:
    """Return the set with depth only on the images that are to get poses."""
    items = [i if config.depth and i.intrinsics else replace(i, load_depth=None) for i in images]
    first = next((item for item in items if item.load_depth), None)
    if first and not (predictor.gives_poses and _is_usable(first)):
        items = [replace(item, load_depth=None) for item in items]
    elif first:
        for path in {out / POSES_NAME, out / PICKS_NAME} - set(_earlier_files(out) or ()):
            require_replaceable(path)
    elif config.depth and (config.calibration or lacks_camera(images)):
        lack = "depth images, as depth/NAME.png" if config.calibration else "calibration=FILE"
        images = replace(images, notes=[*images.notes, f"Poses and picks also need {lack}."])
    return replace(images, items=items)


def _is_usable(item: ImageItem) -> bool:
    """Return whether an image's depth can be used. Detections need none, so they go on without."""
    try:
        item.depth_mm()
    except SimrealError as error:
        log.warning(f"The depth is not used. {error}")
        return False
    return True


def _earlier_files(out: Path) -> list[Path] | None:
    """Return the overlays, poses and picks of an earlier `predict` in `out`, or None for none."""
    try:
        record = read_json(out / RECORD_NAME)
        if record["command"] == "predict":
            names = [Path(row["overlay"]).name for row in record["images"] if row["overlay"]]
            if not record.get("poses"):
                return [out / _OVERLAYS_NAME / name for name in names]
            overlays = (out / _OVERLAYS_NAME / name for name in [*names, *map(_posed, names)])
            return [out / POSES_NAME, out / PICKS_NAME, *overlays]
    except (SimrealError, KeyError, TypeError):
        pass
    return None


def _predict_all(
    predictor: "Predictor", images: ImageSet, config: PredictConfig, out: Path
) -> PredictResult:
    """Write all results into the empty folder `out`."""
    drawn = {item.key: f"{_stem(item)}.jpg" for item in images.spread(config.overlays)}
    masks = config.prelabels == "masks"
    prelabels = config.prelabels and PrelabelWriter(out / _PRELABELS_NAME, predictor.classes, masks)
    _write_record(out, images, drawn, predictor.classes)
    found, confident, picks = {}, 0, list[dict[str, Any]]()
    for item in tqdm(images, unit="image", disable=None):
        rgb = item.load()
        try:
            prediction, time_s = predictor.timed(rgb, *item.depth_arguments())
        except SimrealError as error:
            if not item.load_depth:
                raise
            log.warning(f"{item.name} gets no poses or picks. {error}")
            prediction, time_s = predictor.timed(rgb)
        found[item.key] = detections = prediction.detections(time_s)
        shown = detections.select(detections.scores >= config.overlay_score)
        confident += len(shown)
        if prelabels:
            kept = detections.select(detections.scores >= config.prelabel_score)
            lossless = not item.name.lower().endswith((".jpg", ".jpeg"))
            prelabels.add(_stem(item), rgb, kept, lossless)
        if item.key in drawn:
            (out / _OVERLAYS_NAME).mkdir(exist_ok=True)
            picture = _overlay(rgb, shown, predictor.classes)
            (out / _OVERLAYS_NAME / drawn[item.key]).write_bytes(picture)
        if prediction.placement:
            picks += pick_rows(item, prediction.class_ids, prediction.placement)
            if item.key in drawn:
                picture = _pose_overlay(rgb, item, prediction, predictor, config.cup_diameter_mm)
                (out / _OVERLAYS_NAME / _posed(drawn[item.key])).write_bytes(picture)
    if prelabels:
        prelabels.finish()
    poses = {key: PoseEstimates.of(one) for key, one in found.items() if one.poses is not None}
    if poses:
        write_atomically(out / POSES_NAME, encode_poses(poses))
        write_atomically(out / PICKS_NAME, encode_picks(picks))
    files = {item.key: item.name for item in images}
    write_atomically(out / DETECTIONS_NAME, encode_detections(found, files, predictor.classes))
    notes = (*images.notes, *size_warnings(predictor, images))
    posed = sum(len(one.poses) for one in poses.values()) if poses else None
    return PredictResult(out, len(images), sum(map(len, found.values())), confident, notes, posed)


def _write_record(
    out: Path, images: ImageSet, drawn: dict[tuple[int, int], str], classes: dict[int, str]
) -> None:
    """Write the list of all images and classes, with or without detections, that `eval` reads."""
    rows = [
        {
            "scene_id": i.scene_id,
            "image_id": i.image_id,
            "name": i.name,
            "width": i.width,
            "height": i.height,
            "overlay": drawn.get(i.key),
        }
        for i in images
    ]
    record = {
        "format_version": _RECORD_VERSION,
        "command": "predict",
        "classes": [{"id": obj_id, "name": name} for obj_id, name in classes.items()],
        "poses": any(item.load_depth for item in images),
        "images": rows,
    }
    write_atomically(out / RECORD_NAME, json.dumps(record, indent=1).encode())


def _stem(item: ImageItem) -> str:
    stem = re.sub(r"[^\w-]+", "_", PurePosixPath(item.name).stem)[:50]
    return f"{item.scene_id:06d}_{item.image_id:06d}_{stem}"


def _posed(overlay_name: str) -> str:
    return f"{PurePosixPath(overlay_name).stem}.poses.jpg"


def _pose_overlay(
    rgb: Array, item: ImageItem, found: "Prediction", predictor: "Predictor", cup_mm: float
) -> bytes:
    assert item.intrinsics
    posed = draw_poses(
        rgb, predictor.model.cad.render(found.class_ids, found.poses, item.intrinsics)
    )
    return encode_rgb(draw_picks(posed, found.picks, item.intrinsics, cup_mm), "jpg")


def _overlay(rgb: Array, found: Detections, classes: dict[int, str]) -> bytes:
    obj_ids = found.obj_ids.tolist()
    colors = [class_color(obj_id) for obj_id in obj_ids]
    # Names would cover a heap, so after a class's best few its colour has to do.
    labels = [
        f"{classes[i]} {score:.2f}" if obj_ids[:rank].count(i) < _NAMED else f"{score:.2f}"
        for rank, (i, score) in enumerate(zip(obj_ids, found.scores, strict=True))
    ]
    if found.masks:
        masks: list[Any] = found.masks
        return encode_rgb(draw_instances(rgb, map(decode, masks), labels, colors), "jpg")
    return encode_rgb(draw_boxes(rgb, found.boxes, labels, colors), "jpg")
