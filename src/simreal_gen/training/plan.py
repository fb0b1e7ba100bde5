"""Prepares a training: resolves its keys, describes the model and loads its initial weights."""

from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.config.aliases import alias_of
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage.files import sha256_of
from simreal_gen.datasets.loading.index import ShardIndex
from simreal_gen.datasets.loading.targets import read_instances
from simreal_gen.training.data.real_examples import RealPhotos
from simreal_gen.training.data.scales import choose_pyramid
from simreal_gen.training.models.backbone import Backbone, backbone_name, load_backbone
from simreal_gen.training.models.detector import Detector
from simreal_gen.training.models.files import (
    WEIGHTS_NAME,
    ModelInfo,
    TunedPhoto,
    build_detector,
    load_detector,
    read_info,
)
from simreal_gen.training.settings import REAL_SHARE, Training, recipe_for

_SURVEYED_IMAGES = 400
_SURVEYED_SHARDS = 16
_FINE_TUNING_DIVISOR = 5  # at the full rate, a short fine-tuning loses more than it gains
_FREE_KEYS = {"device", "precision", "workers"}  # they may change when a run is resumed
_HEADS = "masks", "refine", "classify"
_REAL_KEYS = {"real_train", "real_count", "real_share", "class_map"}

Keys = TypeVar("Keys", bound=Training)


def resolve(settings: Keys, classes: Mapping[int, str]) -> Keys:
    """Fill in the keys that follow from `init`, the architecture and the data's classes."""
    chosen: dict[str, Any] = {}
    if settings.init:
        start = read_info(Path(settings.init))
        chosen = {
            key: getattr(start, key) for key in ("arch", "backbone", "masks", "boxes", "classify")
        }
        chosen |= {"crop_size": start.training.get("crop_size"), "refine": start.refine}
        if is_fine_tuning(settings, classes):
            usual = recipe_for(start.arch).learning_rate
            chosen["learning_rate"] = round(usual / _FINE_TUNING_DIVISOR, 9)
    chosen |= {
        key: value
        for key in settings.model_fields_set
        if (value := getattr(settings, key)) is not None
    }
    if settings.real_train:
        chosen.setdefault("real_share", REAL_SHARE)
    arch = chosen.get("arch", settings.arch)
    if arch in ("faster_rcnn", "fcos") and chosen.get("masks"):
        raise SimrealError(f"arch={arch} has no masks. Use arch=compact or arch=mask_rcnn.")
    if arch != "compact" and chosen.get("optimizer") == "muon":
        raise SimrealError(f"optimizer=muon is for arch=compact. Leave it out for arch={arch}.")
    for key in ("refine", "classify"):
        if arch != "compact" and getattr(settings, key):
            raise SimrealError(f"{key}=true is for arch=compact. Leave it out for arch={arch}.")
    if arch == "mask_rcnn":
        chosen["masks"] = True
    return settings.model_copy(update=recipe_for(arch)._asdict() | chosen)


def is_fine_tuning(settings: Training, classes: Mapping[int, str]) -> bool:
    """Return whether `init` names a model that already has these classes and all wanted heads."""
    if not settings.init:
        return False
    start = read_info(Path(settings.init))
    new_head = any(getattr(settings, key) and not getattr(start, key) for key in _HEADS)
    return not new_head and classes == start.class_names


def describe(
    settings: Training, index: ShardIndex, ranks: int, real: RealPhotos | None = None
) -> ModelInfo:
    """Return the content of `model.json`, without validation scores, for resolved settings."""
    assert settings.backbone and settings.crop_size
    manifest = index.manifest
    if len(index) < ranks:
        raise SimrealError(
            f"{index.folder} has {len(index)} images to train on, too few for {ranks} rank(s). "
            "Let `simreal-gen run` finish more shards."
        )
    if settings.masks and "masks" not in manifest.outputs:
        other = ", or set masks=false" if settings.arch == "compact" else ""
        raise SimrealError(
            f"{index.folder} has no masks. Generate it with outputs=[rgb,masks]{other}."
        )
    masks = settings.masks
    if masks is None:
        masks = settings.arch == "compact" and "masks" in manifest.outputs
    sizes_px, camera = _survey(settings, index)
    keys = settings.model_dump(
        include=set(Training.model_fields) - _FREE_KEYS - _REAL_KEYS - {"backbone", "classify"}
    ) | {"masks": masks}
    tuned_on = *inherited_photos(settings), *manifest.tuned_on, *(real.photos if real else ())
    if settings.init:
        keys["init"] = sha256_of(Path(settings.init) / WEIGHTS_NAME)
    if real:
        assert settings.real_share
        keys |= {"real_train": real.sha256, "real_share": settings.real_share}
        sizes_px = _mix_sizes(sizes_px, real.sizes_px, settings.real_share)
    quantiles = np.quantile(sizes_px, (0.05, 0.5, 0.95)).tolist()
    return ModelInfo(
        generator_version=version("simreal-gen"),
        arch=settings.arch,
        backbone=backbone_name(settings.backbone, recipe_for(settings.arch).backbone),
        masks=masks,
        refine=bool(settings.refine),
        classify=bool(settings.classify),
        classes=tuple(sorted(manifest.classes, key=lambda entry: entry.id)),
        boxes=settings.boxes,
        pyramid=choose_pyramid(sizes_px, settings.crop_size, settings.scale),
        camera=camera,
        box_size_px=dict(zip(("p5", "median", "p95"), quantiles, strict=True)),
        data={
            "path": alias_of(str(index.folder.resolve())),
            "sha256": index.identity,
            "images": manifest.count,
            "training_images": len(index),
            "holdout_every": settings.holdout_every,
            **({"followed": index.followed} if index.followed else {}),
        },
        training=keys | {"ranks": ranks},
        tuned_on=tuple(dict.fromkeys(tuned_on)),
    )


def inherited_photos(settings: Training) -> tuple[TunedPhoto, ...]:
    """Return the photos that the model in `init` was tuned on."""
    return read_info(Path(settings.init)).tuned_on if settings.init else ()


def _mix_sizes(synthetic: Array, real: Array, share: float, count: int = 1000) -> Array:
    """Mix synthetic and real box sizes as the stream does, so that the scales suit both."""
    real_count = round(share * count)
    counts = ((synthetic, count - real_count), (real, real_count))
    return np.concatenate([np.quantile(sizes, np.linspace(0, 1, n)) for sizes, n in counts])


def _survey(settings: Training, index: ShardIndex) -> tuple[Array, dict[str, Any]]:
    """Return the boxes' longer sides and the median camera, from a sample of the images."""
    head = index.head(_SURVEYED_SHARDS * max(index.manifest.shard_size, _SURVEYED_IMAGES))
    picks = np.random.default_rng(0).permutation(head)[:_SURVEYED_IMAGES]
    sizes, cameras = [], []
    for sample in map(index.sample, np.sort(picks)):
        camera, parts = sample.json("camera"), read_instances(sample, settings.boxes)
        boxes = parts.boxes[parts.visib_fract >= settings.min_visible]
        boxes = boxes.clip(0, (camera["width"], camera["height"]) * 2)
        sizes += (boxes[:, 2:] - boxes[:, :2]).max(axis=1).clip(1).tolist()
        cameras.append([camera["width"], camera["height"], *camera["cam_K"]])
    if not sizes:
        raise SimrealError(
            f"None of {len(picks)} images of {index.folder} shows a part with min_visible="
            f"{settings.min_visible}. Look at them with `simreal-gen preview`."
        )
    width, height, *matrix = np.median(cameras, axis=0).tolist()
    return np.array(sizes), {"width": round(width), "height": round(height), "cam_K": matrix}


def initial_detector(settings: Training, info: ModelInfo, resuming: bool) -> Detector:
    """Build the detector, on a pretrained backbone or from `init` unless a checkpoint follows."""
    assert settings.backbone
    if resuming or settings.init:
        backbone = Backbone(info.backbone)
    else:
        backbone = load_backbone(settings.backbone, info.backbone)
    detector = build_detector(
        info.arch, backbone, len(info.classes), info.masks, info.refine, info.classify
    )
    if settings.init and not resuming:
        _load_init_weights(detector, info, Path(settings.init))
    return detector


def _load_init_weights(detector: Detector, info: ModelInfo, folder: Path) -> None:
    """Copy every tensor that fits from the model in `folder`, matching class rows by name."""
    start = read_info(folder)
    for key in ("arch", "backbone"):
        if getattr(start, key) != getattr(info, key):
            raise SimrealError(
                f"init={folder} has {key}={getattr(start, key)}, not {getattr(info, key)}. "
                f"Leave `{key}` out."
            )
    own = detector.state_dict()
    given = load_detector(folder, start).state_dict()
    # A new crop classifier starts from the backbone.
    given = {k.replace("backbone.", "classifier.trunk.", 1): v for k, v in given.items()} | given
    fitting = {k: v for k, v in given.items() if k in own and own[k].shape == v.shape}
    detector.load_state_dict(own | fitting)
    now, before = ([entry.name for entry in model.classes] for model in (info, start))
    shared = [name for name in now if now.count(name) == before.count(name) == 1]
    for key in detector.class_tensors:
        if key in own and key in given and own[key].shape[1:] == given[key].shape[1:]:
            own[key][list(map(now.index, shared))] = given[key][list(map(before.index, shared))]
