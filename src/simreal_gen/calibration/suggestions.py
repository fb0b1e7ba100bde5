"""Suggests values for the keys of `run`, from a few photos and a few generated images."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from simreal_gen.augment.sensor.model import SensorConfig
from simreal_gen.calibration.findings import around_by_factor, rounded
from simreal_gen.calibration.readings import OF_SCENE, OF_SENSOR, Measured, Reading, measured
from simreal_gen.core.arrays import Array, evenly_spaced
from simreal_gen.core.config.distributions import (
    Choice,
    Constant,
    Distribution,
    LogUniform,
    Normal,
    Uniform,
    parse_distribution,
)
from simreal_gen.core.config.section import bounds_of
from simreal_gen.datasets.real.formats.shards import sample_item
from simreal_gen.datasets.real.items import ImageSet
from simreal_gen.datasets.shards.reader import Sample
from simreal_gen.evaluation.gap.checks.channels import GREY_SATURATION
from simreal_gen.randomizers.camera.config import CameraConfig
from simreal_gen.randomizers.camera.mount import PLACE_KEYS
from simreal_gen.randomizers.layout.config import Layout

_SECTIONS: dict[str, Any] = {"sensor": SensorConfig, "camera": CameraConfig, "layout": Layout}
_AUTO_EXPOSURE, _FIXED_EXPOSURE = "sensor.exposure_error_ev", "sensor.exposure"
_OF_COLOR = ("sensor.warmth_error_ev", "sensor.tint_error_ev", "sensor.saturation")
_READ_WITH = ("sensor.color", "sensor.gamma", "sensor.contrast", "sensor.sharpening")
_MOST_IMAGES = 24  # of each side
_STANDARD_ERRORS = 2.5
_WIDEST_FACTOR = 3  # of a moved range, to each side: a preset spans many cameras, not one
_LEAST_SIZE_RATIO = 1.1
_DISTANCE, _FOV, _POSITION = "camera.distance_m", "camera.fov_deg", "camera.mount.position_m"
MEASURED_KEYS = (*OF_SENSOR, *OF_SCENE, _DISTANCE)


@dataclass(frozen=True)
class Suggestion:
    """One measure of the photos and the generated images, and values that bring them together."""

    title: str
    photos: str
    generated: str
    values: dict[str, str] = field(default_factory=dict)  # by dotted key; none if they agree
    remark: str = ""


@dataclass(frozen=True, eq=False)
class _Estimate:
    """What a key would have to be for generated images to read as the photos do."""

    now: Distribution
    middle: float  # of `now`
    by_photo: Array
    best: float
    differs: bool  # from `middle`, by more than so few images could by chance


class Suggester:
    """Compares photos with the generated images of one camera.

    `keys` are the dotted keys that made the samples, and `classes` maps their class ids to those
    of the photos. Of a rig it takes the `camera` that is named, or the first of the photos' size.
    """

    def __init__(
        self,
        photos: ImageSet,
        samples: Sequence[Sample],
        keys: Mapping[str, Any],
        classes: Mapping[int, int],
        camera: str | None = None,
    ) -> None:
        size = Counter((item.width, item.height) for item in photos).most_common(1)[0][0]
        cameras = [sample.json("camera") for sample in samples]
        fitting = next((c for c in cameras if (c["width"], c["height"]) == size), cameras[0])
        self.camera: str = camera or fitting.get("camera", "")
        own = [
            s for s, c in zip(samples, cameras, strict=True) if c.get("camera", "") == self.camera
        ]
        own = [own[index] for index in evenly_spaced(len(own), _MOST_IMAGES)]
        generated = [sample_item(sample, labelled=True) for sample in own]
        self._sizes = size, (generated[0].width, generated[0].height)
        self._keys = _keys_of_camera(keys, self.camera)
        self._knows_lens = photos[0].intrinsics is not None
        self._classes, self._amodal = classes, photos.has_amodal_boxes
        typical = {key: self._middle(key) for key in (*OF_SENSOR, *OF_SCENE, *_READ_WITH)}
        alike = replace(photos, items=[i for i in photos if (i.width, i.height) == size])
        self._real = [measured(item, typical) for item in alike.spread(_MOST_IMAGES)]
        self._ours = [measured(i, typical | _drawn(s)) for i, s in zip(generated, own, strict=True)]
        self._is_grey = np.median([i.stats.saturation for i in self._real]) < GREY_SATURATION

    def suggestions(self) -> list[Suggestion]:
        """Compare what a camera decides. A range that misses the photos is moved to them."""
        rows = [self._image_size(), *self._part_size(), *self._color(), *self._sensor()]
        return [replace(row, values=self._in_rig(row.values)) for row in rows]

    def widened(self, key: str) -> dict[str, str]:
        """Return a range of one of `MEASURED_KEYS` that covers the photos and its old values."""
        if key == _DISTANCE:
            return self._in_rig(self._size_values(widen=True))
        if key == _AUTO_EXPOSURE and self._range(_FIXED_EXPOSURE):
            key = _FIXED_EXPOSURE
        reading = (self._readings() | OF_SCENE).get(key)
        estimate = reading and self._estimate(key, reading)
        return self._in_rig(_widened(key, estimate, reading)) if reading and estimate else {}

    def _in_rig(self, values: dict[str, str]) -> dict[str, str]:
        """Rename keys of `camera` and `sensor` to those that change this camera alone."""
        if not self.camera:
            return values
        own = f"cameras.{self.camera}."
        return {re.sub(r"^(camera\.|(?=sensor\.))", own, k): v for k, v in values.items()}

    def _range(self, key: str) -> Distribution | None:
        section, name = key.split(".")
        value = self._keys.get(key, _SECTIONS[section].model_fields[name].default)
        return None if value is None else parse_distribution(value)

    def _middle(self, key: str) -> Any:
        """Return the median of what a key draws, or None if it is automatic."""
        span, own = self._range(key), self._keys.get(f"{key.partition('.')[0]}.strength")
        if span is None or isinstance(span, Choice):
            return span and span.nominal
        strength = self._keys.get("strength", 1) if own is None else own
        return span.sample(0.5, strength, *_bounds(key))

    def _readings(self) -> dict[str, Reading]:
        # Most of a composite is its background photo, which no sensor key changes.
        if not self._keys.get("sensor.enabled", True) or self._keys.get("backgrounds"):
            return {}
        idle = [_AUTO_EXPOSURE if self._range(_FIXED_EXPOSURE) else _FIXED_EXPOSURE]
        if self._is_grey or self._middle("sensor.color") == "mono":
            idle += _OF_COLOR
        return {key: reading for key, reading in OF_SENSOR.items() if key not in idle}

    def _image_size(self) -> Suggestion:
        real, ours = self._sizes
        values = {"camera.width": str(real[0]), "camera.height": str(real[1])}
        photos, generated = ("{} x {}".format(*size) for size in (real, ours))
        return Suggestion("Image size, pixels", photos, generated, {} if real == ours else values)

    def _color(self) -> Iterator[Suggestion]:
        wanted = "mono" if self._is_grey else "bayer"
        if self._readings() and (now := self._range("sensor.color")) and wanted not in now.stated():
            yield Suggestion("Sensor", wanted, now.nominal, {"sensor.color": wanted})

    def _sensor(self) -> Iterator[Suggestion]:
        if not self._keys.get("sensor.enabled", True):
            remark = "With sensor.enabled=false, brightness, colour and noise are not compared."
            yield Suggestion("Sensor", "real", "none", remark=remark)
        for key, reading in self._readings().items():
            if estimate := self._estimate(key, reading):
                values = {}
                if estimate.differs:
                    values[key] = str(_moved(key, estimate, reading.is_factor))
                real, ours = (
                    f"{np.median(_known(map(reading.figure, side))):z.{_digits(key)}f}"
                    for side in (self._real, self._ours)
                )
                yield Suggestion(reading.title, real, ours, values)

    def _estimate(self, key: str, reading: Reading) -> _Estimate | None:
        ours = [image for image in self._ours if image.values[key] is not None]
        drawn = np.array([image.values[key] for image in ours], float)
        # What the scenes add. Without the drawn values, a few images would mostly show their luck.
        added = _known(np.array(list(map(reading.read, ours))) - reading.warp(drawn))
        real = _known(map(reading.read, self._real))
        if not (len(added) and len(real)):
            return None
        now, middle = self._range(key), self._middle(key)
        if now is None:
            now, middle = Uniform(drawn.min(), drawn.max()), float(np.median(drawn))
        if reading.is_upper_bound and np.median(real) < middle:
            # The cell may be plainer than the generated scenes, so they say nothing of its share.
            added = np.zeros(1)
        wanted = real - np.median(added)
        if reading.is_upper_bound and np.median(added) > 0:
            wanted = np.maximum(wanted, np.minimum(real, middle))
        reach = _STANDARD_ERRORS * _standard_error(real, added)
        ends = reading.unwarp(np.median(wanted) + np.array([-reach, 0, reach]))
        low, best, high = np.clip(ends, *reading.limits).tolist()
        # A limit must not pull back a value that the user has set beyond it.
        differs = (middle < _stepped(low, -1, reading) and ends[1] > middle) or (
            middle > _stepped(high, 1, reading) and ends[1] < middle
        )
        by_photo = np.clip(reading.unwarp(wanted), *reading.limits)
        return _Estimate(now, middle, by_photo, best, differs)

    def _log_sizes(self) -> tuple[Array, Array]:
        """Return ln of each image's typical box, over its class's in the photos, for both sides."""
        real = [self._spans(image, max(self._sizes[0]), is_ours=False) for image in self._real]
        ours = [self._spans(image, max(self._sizes[1]), is_ours=True) for image in self._ours]
        ids, spans = (np.concatenate(each) for each in zip(*real, strict=True))
        usual = {i: np.median(spans[ids == i]) for i in np.unique(ids).tolist()}

        def typical(ids: Array, spans: Array) -> float:
            ratios = [s / usual[i] for i, s in zip(ids.tolist(), spans, strict=True) if i in usual]
            return math.log(np.median(ratios)) if ratios else math.nan

        return _known(typical(*each) for each in real), _known(typical(*each) for each in ours)

    def _spans(self, image: Measured, side_px: int, is_ours: bool) -> tuple[Array, Array]:
        """Return the photos' class ids of an image's parts, and their boxes' share of the image."""
        if (labels := image.labels) is None:
            return np.zeros(0, int), np.zeros(0)
        labels = labels.select(~labels.ignore & labels.boxes[:, 2:].all(axis=1))
        ids, boxes = labels.obj_ids, labels.boxes
        if is_ours:
            ids = np.array([self._classes.get(i, -1) for i in ids.tolist()], int)
            # People draw boxes around what they see.
            if not self._amodal and labels.visible_boxes is not None:
                boxes = labels.visible_boxes
        return ids * bool(self._classes), np.hypot(*boxes[:, 2:].T) / side_px

    def _part_size(self) -> Iterator[Suggestion]:
        real, ours = self._log_sizes()
        if not (len(real) and len(ours)):
            return
        larger = np.median(real) - np.median(ours)
        row = Suggestion("Apparent size of the parts", "100 %", f"{100 / math.exp(larger):.0f} %")
        if abs(larger) > math.log(_LEAST_SIZE_RATIO) + _standard_error(real, ours):
            remark = "Check the camera's pose and calibration, and the unit of the CAD files."
            values = self._size_values(widen=False)
            row = replace(row, values=values, remark=remark if self._is_fixed else "")
        yield row

    @property
    def _is_fixed(self) -> bool:
        return "camera.jitter_m" in self._ours[0].values or "camera.relative_to" in self._keys

    def _size_values(self, widen: bool) -> dict[str, str]:
        """Return the distance, or a fixed camera's lens or place, that gives the photos' sizes."""
        real, ours = self._log_sizes()
        poses = [image.labels.camera_from_model for image in self._ours if image.labels]
        depths_mm = [np.median(each[:, 2, 3]) for each in poses if each is not None]
        if not (len(real) and len(ours) and depths_mm):
            return {}
        farther, distance_m = np.exp(np.median(ours) - real), np.median(depths_mm) / 1000
        factor = float(np.median(farther))
        if not self._is_fixed:
            now, distances_m = self._range(_DISTANCE), distance_m * farther
            if now is None or widen:
                new = around_by_factor(distances_m, 1.25, *_bounds(_DISTANCE))
                if widen:
                    low, high = np.percentile(depths_mm, (5, 95)) / 1000
                    ends = rounded(min(new.low, low)), rounded(max(new.high, high))
                    new = replace(new, low=ends[0], high=ends[1])
                return {_DISTANCE: str(new)}
            return {_DISTANCE: str(_mapped(_DISTANCE, now, factor, 0))}
        fovs = [image.values[_FOV] for image in self._ours if _FOV in image.values]
        if fovs and not self._knows_lens:
            half = math.atan(factor * math.tan(math.radians(np.median(fovs)) / 2))
            return {_FOV: str(rounded(np.clip(2 * math.degrees(half), *_bounds(_FOV))))}
        if (position := self._keys.get(_POSITION)) and "camera.relative_to" not in self._keys:
            back = np.subtract(position, self._keys.get("camera.mount.target_m", 0))
            moved = position + back / np.linalg.norm(back) * distance_m * (factor - 1)
            return {_POSITION: str(moved.round(3).tolist())}
        return {}  # A measured pose and lens are not to be tuned.


def _keys_of_camera(keys: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    """Return a config's dotted keys, with those of one camera of its rig over the shared ones."""
    if not name:
        return keys
    own = dict(keys["cameras"][name])
    is_twin = own.get("baseline_m") is not None
    merged = dict(_keys_of_camera(keys, own["relative_to"] if is_twin else ""))
    if {key for key, value in own.get("mount", {}).items() if value} & set(PLACE_KEYS):
        merged = {key: value for key, value in merged.items() if ".mount." not in key}
    sections = {
        "sensor": own.pop("sensor", {}),
        "camera.mount": own.pop("mount", {}),
        "camera": own,
    }
    return merged | {f"{s}.{key}": v for s, given in sections.items() for key, v in given.items()}


def _drawn(sample: Sample) -> dict[str, Any]:
    params = sample.json("params") if "params.json" in sample.spans else {}
    return {f"{s}.{key}": value for s in _SECTIONS for key, value in params.get(s, {}).items()}


def _bounds(key: str) -> tuple[float, float]:
    section, name = key.split(".")
    bounds = bounds_of(_SECTIONS[section], name)
    return bounds.low, bounds.high


def _digits(key: str) -> int:
    return 0 if key in (_AUTO_EXPOSURE, _FIXED_EXPOSURE) else 2


def _known(values: Any) -> Array:
    listed = np.fromiter(values, float)
    return listed[np.isfinite(listed)]


def _standard_error(*samples: Array) -> float:
    """Return the error of a difference of medians, from spreads that an outlier does not widen."""
    spreads = (np.ptp(np.percentile(each, (16, 84))) / 2 for each in samples)
    return math.hypot(*(s / math.sqrt(len(each)) for s, each in zip(spreads, samples, strict=True)))


def _stepped(value: float, steps: float, reading: Reading) -> float:
    """Move a value by a number of the least changes that matter."""
    change = steps * reading.least
    return value * 2**change if reading.is_factor else value + change


def _moved(key: str, estimate: _Estimate, is_factor: bool) -> Distribution:
    if not is_factor:
        return _mapped(key, estimate.now, 1, estimate.best - estimate.middle)
    now = estimate.now
    if isinstance(now, LogUniform) and now.high > now.low * _WIDEST_FACTOR**2:
        return _mapped(key, LogUniform(1 / _WIDEST_FACTOR, _WIDEST_FACTOR), estimate.best, 0)
    if estimate.middle > 0:
        return _mapped(key, estimate.now, estimate.best / estimate.middle, 0)
    return Constant(rounded(estimate.best))


def _mapped(key: str, span: Distribution, factor: float, shift: float) -> Distribution:
    """Scale and shift a range within its key's bounds. It keeps its kind."""

    def moved(value: Any) -> float:
        return rounded(np.clip(value * factor + shift, *_bounds(key)))

    if isinstance(span, Normal):
        return Normal(moved(span.mean), rounded(span.std * factor), moved(span.nominal))
    if isinstance(span, Choice):
        return replace(span, options=list(map(moved, span.options)), nominal=moved(span.nominal))
    values = list(map(moved, span.stated()))
    if isinstance(span, Uniform):
        return (type(span) if min(values) > 0 else Uniform)(*values)
    return Constant(*values)


def _widened(key: str, estimate: _Estimate, reading: Reading) -> dict[str, str]:
    """Return a key's range, extended to the photos. Nothing if it covers them already."""
    old = [estimate.now.sample(quantile, 1, *_bounds(key)) for quantile in (0.025, 0.975)]
    low, middle, high = np.percentile(estimate.by_photo, (5, 50, 95))
    ends = min(_stepped(low, -1, reading), *old), max(_stepped(high, 1, reading), *old)
    if ends == (min(old), max(old)):
        return {}
    values = np.clip([*ends, middle], *_bounds(key))
    if key == "layout.count":
        return {key: str(Uniform(*map(round, values)))}
    kind = LogUniform if reading.is_factor and values.min() > 0 else Uniform
    return {key: str(kind(*map(rounded, values)))}
