"""Scores a set's poses by BOP's 6D localization task: recalls at ten thresholds of three errors."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from tqdm import tqdm

from simreal_gen.assets.parts.bop_models import APPROXIMATE_KEY, FILE_NAME, read_info_table
from simreal_gen.core.arrays import Array
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.phrases import listing
from simreal_gen.core.storage import Location
from simreal_gen.datasets.real.items import MIN_VISIBLE, ImageItem, ImageSet
from simreal_gen.datasets.shards.derived import entry_bounds
from simreal_gen.evaluation.poses import errors
from simreal_gen.evaluation.poses.estimates import PoseEstimates
from simreal_gen.evaluation.poses.models import (
    PartModel,
    load_models,
    pixel_rays,
    project,
    window,
)

_CHECKED_IMAGES = 50
_ABSURD = 7  # times the size that a box should have
_THRESHOLDS = np.arange(0.05, 0.51, 0.05)  # of MSSD in diameters, and of VSD
_THRESHOLDS_PX, _WIDTH_PX = np.arange(5, 51, 5), 640  # of MSPD, in an image of this width
_TENTH = np.array([0.1])  # of ADD and ADD-S, in diameters
_BOP_ERRORS = ("vsd", "mssd", "mspd")
RECALLS = ("ar", *_BOP_ERRORS, "add", "add_s", "add_or_add_s")


@dataclass(frozen=True, eq=False)
class PoseScores:
    """A row for each image and class that has parts to find."""

    images: ImageSet
    image_indices: Array  # int (R,)
    obj_ids: Array  # int (R,)
    counts: Array  # int (R,): of the parts to find
    found: dict[str, Array]  # by error, float (R,): how many were, averaged over the thresholds
    notes: list[str]

    def recalls(self, weights: Array) -> dict[str, float | None]:
        """Return each recall and their average `ar`, with each row counted `weights` times."""
        total = self.counts @ weights
        shares = {name: float(found @ weights / total) for name, found in self.found.items()}
        if "vsd" in shares:
            shares["ar"] = sum(shares[name] for name in _BOP_ERRORS) / len(_BOP_ERRORS)
        return {name: shares.get(name) for name in RECALLS} | {"instances": int(total)}

    def metrics(self) -> dict[str, Any]:
        per_class = [
            {"id": i, "name": self.images.classes.get(i, str(i)), **self.recalls(self.obj_ids == i)}
            for i in np.unique(self.obj_ids).tolist()
        ]
        return {**self.recalls(np.ones(len(self.counts))), "per_class": per_class}


def why_no_poses(images: ImageSet) -> str | None:
    """Return what keeps a set from scoring poses, or None."""
    for item in images:
        if item.labels is None or item.labels.camera_from_model is None:
            return f"{item.name} has no labelled poses, which only BOP sets and shards hold"
        if item.intrinsics is None:
            return f"the camera of {item.name} is unknown"
    return None


def can_fit_poses(images: ImageSet) -> bool:
    """Return whether a set has registered depth to fit poses to, and labels to score them."""
    if why_no_poses(images) or not (load := images.has_depth and images[0].load_depth):
        return False
    return load().shape == (images[0].height, images[0].width)


def score_poses(
    images: ImageSet,
    estimates: Sequence[PoseEstimates],
    vsd_delta_mm: float,
    other_models: tuple[Location, Mapping[int, int]] | None = None,
    only: Sequence[int] | None = None,
) -> PoseScores:
    """Score each image's estimates, which have the set's class ids, on `only` or all classes.

    `other_models` serves a set without models: a folder, and the set's id for each id in it.
    """
    if reason := why_no_poses(images):
        raise SimrealError(f"Poses cannot be scored on {images.path}: {reason}.")
    targets = [[t for t in _targets(item) if only is None or t[0] in only] for item in images]
    obj_ids = sorted({obj_id for some in targets for obj_id, _, _ in some})
    if not obj_ids:
        raise SimrealError(f"{images.path} labels no visible part, so there is nothing to score.")
    models, notes = _open_models(images, obj_ids, other_models)
    _require_one_unit(images, models)
    if not (with_vsd := can_fit_poses(images)):
        notes.append(
            "VSD needs depth of each image's size, so there is no VSD and no average recall."
        )
    rows, found = [], defaultdict(list)
    for index, item in enumerate(tqdm(images.items, "Poses", leave=False, disable=None)):
        measured = _distances(item) if with_vsd and len(estimates[index].poses) else None
        for obj_id, count, truths in targets[index]:
            best = estimates[index].best(obj_id, count)
            rows.append((index, obj_id, count))
            for name, matched in _matched(best, truths, models[obj_id], item).items():
                found[name].append(matched)
            if with_vsd:
                table = _vsd_table(best, truths, models[obj_id], item, measured, vsd_delta_mm)
                found["vsd"].append(_match(table, _THRESHOLDS))
    indices, classes, counts = np.transpose(rows)
    arrays = {name: np.array(values) for name, values in found.items()}
    return PoseScores(images, indices, classes, counts, arrays, notes)


def _require_one_unit(images: ImageSet, models: Mapping[int, PartModel]) -> None:
    """Refuse labelled poses that would show the models at an absurd size for their boxes."""
    centres = {i: (m.points.min(axis=0) + m.points.max(axis=0)) / 2 for i, m in models.items()}
    ratios = []
    for item in images.spread(_CHECKED_IMAGES):
        truth, camera = item.labels, item.intrinsics
        assert truth is not None and truth.camera_from_model is not None and camera
        rows = zip(truth.obj_ids.tolist(), truth.boxes, truth.camera_from_model, strict=True)
        for obj_id, box, pose in rows:
            if obj_id in models and box[2:].min() > 0:
                distance = np.linalg.norm(pose[:3, :3] @ centres[obj_id] + pose[:3, 3])
                ratios.append(np.hypot(*box[2:]) * distance / camera.fx / models[obj_id].diameter)
    if ratios and not 1 / _ABSURD < (ratio := float(np.median(ratios))) < _ABSURD:
        raise SimrealError(
            f"The boxes of {images.path} are {ratio:.2g} times as large as its models are at the "
            "labelled poses. Both the models and cam_t_m2c must be in millimetres."
        )


def _open_models(
    images: ImageSet, obj_ids: list[int], others: tuple[Location, Mapping[int, int]] | None
) -> tuple[dict[int, PartModel], list[str]]:
    file_ids, notes = {obj_id: obj_id for obj_id in obj_ids}, []
    if images.models is not None:
        resampled = images.models.with_name("models_eval")
        folder = resampled if resampled.is_dir() else images.models
    elif others and others[0].is_dir() and set(obj_ids) <= set(others[1].values()):
        folder, file_ids = others[0], {real: i for i, real in others[1].items() if real in obj_ids}
        notes.append(f"The set has no models/, so poses are scored with those in {folder}.")
    else:
        raise SimrealError(
            f"{images.path} has no models/ folder, which scoring poses needs. Put the parts' "
            "obj_NNNNNN.ply and models_info.json there, beside the split."
        )
    models = load_models(folder, file_ids)
    if others and (moved := _in_other_frames(models, *others)):
        notes.append(
            f"The CAD of {listing(images.classes.get(i, str(i)) for i in moved)} has another "
            f"origin, axes or size in {others[0]} than in {folder}, so right poses may count as "
            "wrong. Generate from the models that the labels refer to."
        )
    if near := [images.classes.get(i, str(i)) for i in models if models[i].is_nearly_symmetric]:
        notes.append(
            f"Only details tell some turns of {listing(near)} apart, and those turns count as "
            f"wrong. To allow them, delete {APPROXIMATE_KEY} from {folder / FILE_NAME}."
        )
    elif all(len(model.symmetries) == 1 for model in models.values()):
        notes.append(
            f"{folder.name}/models_info.json lists no symmetries, so none are allowed for."
        )
    return models, notes


def _in_other_frames(
    models: Mapping[int, PartModel], folder: Location, ids: Mapping[int, int]
) -> list[int]:
    """Return the classes whose box in another folder is off by MSSD's least threshold."""
    table, moved = read_info_table(folder / FILE_NAME), []
    for own, obj_id in ids.items():
        with suppress(KeyError, TypeError, ValueError):  # a class or a box that one side lacks
            model, theirs = models[obj_id], entry_bounds(table[str(own)])
            ours = model.points.min(axis=0), model.points.max(axis=0)
            if np.abs(theirs - ours).max() > _THRESHOLDS[0] * model.diameter:
                moved.append(obj_id)
    return moved


def _targets(item: ImageItem) -> Iterator[tuple[int, int, Array]]:
    """Yield each class to find, how many parts of it count, and the poses of the most visible."""
    truth = item.labels
    assert truth is not None and truth.camera_from_model is not None
    visible = 1.0 - truth.ignore if truth.visib_fract is None else truth.visib_fract
    order = np.argsort(-visible, kind="stable")
    counts = item.targets or Counter(truth.obj_ids[visible >= MIN_VISIBLE].tolist())
    for obj_id, count in counts.items():
        if count:
            yield (
                obj_id,
                count,
                truth.camera_from_model[order[truth.obj_ids[order] == obj_id][:count]],
            )


def _matched(
    estimates: Array, truths: Array, model: PartModel, item: ImageItem
) -> dict[str, float]:
    """Return how many parts are found by each error that needs no depth."""
    assert item.intrinsics is not None
    limits = {"mssd": _THRESHOLDS * model.diameter, "mspd": _THRESHOLDS_PX * item.width / _WIDTH_PX}
    views: dict[str, Any] = {"mssd": np.asarray, "mspd": partial(project, item.intrinsics)}
    found = {}
    for name, thresholds in limits.items():
        shared = model.points, model.symmetries, views[name], thresholds[-1]

        def error(row: int, column: int, shared: Any = shared) -> float:
            return errors.mspd(estimates[row], truths[column], *shared)

        found[name] = _match(errors.distance_bounds(estimates, truths, *shared), thresholds, error)
    thresholds = _TENTH * model.diameter
    add, add_s = errors.mean_distance_tables(estimates, truths, model.tree, thresholds[0])
    found |= {"add": _match(add, thresholds), "add_s": _match(add_s, thresholds)}
    return found | {"add_or_add_s": found["add_s" if len(model.symmetries) > 1 else "add"]}


def _match(
    table: Array, thresholds: Array, error: Callable[[int, int], float] | None = None
) -> float:
    """Return how many parts are matched, averaged over the thresholds and any further axis.

    `table` (estimates, parts, ...) has errors. The estimates, best first, each take the free part
    with the least error under the threshold. With `error`, the table has lower bounds, and that
    function is asked only for the pairs that would be taken.
    """
    is_free = np.ones((*table.shape[1:], len(thresholds)), bool)
    for number, row in enumerate(table):
        near = np.unique(np.nonzero(row < thresholds[-1])[0])
        values, free, known = row[near], is_free[near], set[int]()
        while len(near):
            is_open = free & (values[..., None] < thresholds)
            best = np.where(is_open, values[..., None], np.inf).argmin(axis=0)
            if not error or not (bounds := set(best[is_open.any(axis=0)].tolist()) - known):
                is_free[near] &= ~(np.equal.outer(np.arange(len(near)), best) & is_open)
                break
            for index in bounds:
                values[index] = error(number, near[index])
            known |= bounds
    return float((~is_free).sum(axis=0).mean())


def _distances(item: ImageItem) -> Array:
    """Return the depth image as millimetres from the camera's centre."""
    assert item.intrinsics is not None
    return item.depth_mm() * pixel_rays(item.intrinsics)[2]


def _vsd_table(
    estimates: Array,
    truths: Array,
    model: PartModel,
    item: ImageItem,
    measured: Array | None,
    delta_mm: float,
) -> Array:
    """Return VSD (estimates, parts, tolerances). It is 1 for poses that share no pixel."""
    table = np.ones((len(estimates), len(truths), len(errors.VSD_TOLERANCES)))
    if measured is None or not table.size:
        return table
    assert item.intrinsics is not None
    true_patches = [model.render(pose, item.intrinsics) for pose in truths]
    corners = np.array([patch.corners for patch in true_patches])
    for row in np.flatnonzero(np.isfinite(estimates).all(axis=(1, 2))):
        patch = model.render(estimates[row], item.intrinsics)
        low, high = np.minimum(corners, patch.corners), np.maximum(corners, patch.corners)
        for column in np.flatnonzero((high[:, 0] < low[:, 1]).all(axis=1)):
            both = np.array([low[column, 0], high[column, 1]])
            pair = patch.within(both), true_patches[column].within(both)
            table[row, column] = errors.vsd(*pair, measured[window(both)], delta_mm, model.diameter)
    return table
