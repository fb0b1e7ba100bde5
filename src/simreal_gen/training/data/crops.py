"""Cuts square training crops, most of them near a part, and augments them and their labels."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import cv2
import numpy as np

from simreal_gen.augment.stage import import_albumentations
from simreal_gen.core.arrays import Array
from simreal_gen.datasets.loading.targets import BoxKind, tight_boxes
from simreal_gen.training.data.scales import Pyramid

PAD_RGB = (124, 116, 104)  # ImageNet's mean, which the backbone sees as zero
_NEAR_A_PART = 0.88  # the fraction of crops
_SCALE_JITTER = 1.35
_MIN_PIXELS = 4
_LUMA = np.array([0.299, 0.587, 0.114])
_NOISE_BANK = 1 << 22


@dataclass(frozen=True, eq=False)
class Example:
    """One labelled image, from any source. Pixel i spans the coordinates from i to i + 1."""

    rgb: Array  # uint8 (H, W, 3)
    ids: Array  # uint16 (H, W): 1 + the instance that a pixel shows, or 0
    boxes: Array  # float32 (N, 4): x0, y0, x1, y1, not clipped
    labels: Array  # int64 (N,): class indices from 0
    visib_fract: Array  # float64 (N,)
    has_masks: bool = True  # False where `ids` is only a guess from boxes
    unlabelled: tuple[int, ...] = ()  # classes whose parts may show without a label

    @property
    def nbytes(self) -> int:
        return self.rgb.nbytes + self.ids.nbytes

    @cached_property
    def pixel_counts(self) -> Array:
        flat = self.ids.ravel("K")
        return np.bincount(flat[flat > 0], minlength=len(self.labels) + 1)[1:]


@dataclass(frozen=True, eq=False)
class Crop:
    """One training crop, with labels for only the instances that show in it."""

    rgb: Array  # uint8 (S, S, 3)
    ids: Array  # uint16 (S, S)
    boxes: Array  # float32 (N, 4), clipped to the crop and to the image
    cut: Array  # bool (N, 4): the sides that clipping moved
    labels: Array  # int64 (N,)
    valid: Array  # bool (N,): False for an ignored instance, of which too little shows
    seed: int  # for draws that a detector makes about this crop
    has_masks: bool = True
    unlabelled: tuple[int, ...] = ()


@dataclass(frozen=True)
class Cropper:
    size_px: int
    pyramid: Pyramid
    boxes: BoxKind = "amodal"
    min_visible: float = 0.1
    augment: bool = True

    def __call__(self, example: Example, rng: np.random.Generator) -> Crop:
        scale, centre = self._choose_view(example, rng)
        if self.augment and rng.random() < 0.85:
            scale *= _SCALE_JITTER ** rng.uniform(-1, 1)
        side = max(round(self.size_px / scale), 1)
        image = np.array(example.ids.shape[::-1])
        extent = np.minimum(side, image)
        origin = np.clip(np.rint(centre - extent / 2), 0, image - extent).astype(int)
        size = np.maximum(np.rint(extent * self.size_px / side), 1).astype(int)
        rgb, ids = _resample(example, origin, extent, size, rng if self.augment else None)
        zoom = size / extent
        boxes = (example.boxes - np.tile(origin, 2)) * np.tile(zoom, 2)
        if self.augment:
            # Recolouring along a guessed outline would draw it into the picture.
            if example.has_masks:
                recolor_regions(rgb, ids, rng)
            if rng.random() < 0.3 and (example.has_masks or self.boxes == "amodal"):
                _occlude(rgb, ids, boxes, rng)
            rgb = augment_photometric(rgb, rng)
        return self._make_crop(example, rgb, ids, boxes, float(zoom.prod()), rng)

    def _choose_view(self, example: Example, rng: np.random.Generator) -> tuple[float, Array]:
        """Draw the crop's scale, and its centre in the image's pixels."""
        height, width = example.ids.shape
        fit = np.flatnonzero((example.visib_fract >= self.min_visible) & (example.pixel_counts > 0))
        if not len(fit) or rng.random() >= _NEAR_A_PART:
            scales = (self.pyramid.working,) * 2 + self.pyramid.scales
            return scales[rng.integers(len(scales))], rng.random(2) * (width, height)
        focus = rng.choice(fit)
        box = example.boxes[focus].clip(0, (width, height) * 2)
        sides = box[2:] - box[:2]
        scale = self.pyramid.scale_for(float(sides.max()))
        # The part may lie anywhere in the crop, but whole.
        slack = np.maximum(self.size_px / scale - sides, 0) * 0.42
        return scale, (box[:2] + box[2:]) / 2 + rng.uniform(-slack, slack)

    def _make_crop(
        self,
        example: Example,
        rgb: Array,
        ids: Array,
        boxes: Array,
        area_zoom: float,
        rng: np.random.Generator,
    ) -> Crop:
        count = len(example.labels)
        pixels = np.bincount(ids[ids > 0], minlength=count + 1)[1:]
        shown = np.flatnonzero(pixels)
        tighten = self.boxes == "visible" and example.has_masks
        boxes = (tight_boxes(ids, count) if tighten else boxes)[shown]
        clipped = boxes.clip(0, ids.shape[::-1] * 2)
        share = np.minimum(pixels[shown] / area_zoom / example.pixel_counts[shown], 1)
        valid = example.visib_fract[shown] * share >= self.min_visible
        valid &= (pixels[shown] >= _MIN_PIXELS) & (clipped[:, 2:] > clipped[:, :2] + 0.5).all(1)
        renumbered = np.zeros(count + 1, np.uint16)
        renumbered[shown + 1] = 1 + np.arange(len(shown))
        padding = (0, self.size_px - ids.shape[0], 0, self.size_px - ids.shape[1])
        return Crop(
            cv2.copyMakeBorder(rgb, *padding, cv2.BORDER_CONSTANT, value=PAD_RGB),
            cv2.copyMakeBorder(renumbered.take(ids), *padding, cv2.BORDER_CONSTANT, value=0),
            clipped.astype(np.float32),
            clipped != boxes,
            example.labels[shown],
            valid,
            int(rng.integers(2**32)),
            example.has_masks,
            example.unlabelled,
        )


def resize(rgb: Array, size: tuple[int, int]) -> Array:
    """Resize to (width, height) without aliasing. Boxes scale by the ratio of the sizes."""
    shrinks = size[0] < rgb.shape[1]
    return cv2.resize(rgb, size, interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)


def _resample(
    example: Example, origin: Array, extent: Array, size: Array, rng: np.random.Generator | None
) -> tuple[Array, Array]:
    (x, y), (width, height) = origin, extent
    rgb, target = example.rgb[y : y + height, x : x + width], (int(size[0]), int(size[1]))
    # Cubic stays as crisp as a photo that was never resized; the other filters soften.
    crisp = rng is not None and rng.random() < 0.6 and size[0] > 0.7 * width
    rgb = cv2.resize(rgb, target, interpolation=cv2.INTER_CUBIC) if crisp else resize(rgb, target)
    columns = x + ((np.arange(size[0]) + 0.5) * width / size[0]).astype(int)
    rows = y + ((np.arange(size[1]) + 0.5) * height / size[1]).astype(int)
    return rgb, np.ascontiguousarray(example.ids.T[columns].take(rows, axis=1).T)


def _occlude(rgb: Array, ids: Array, boxes: Array, rng: np.random.Generator) -> None:
    """Cover one side of a part, in place, with background from elsewhere in the crop."""
    shown = ids[ids > 0]
    if not len(shown):
        return
    box = boxes[shown[rng.integers(len(shown))] - 1]
    sides = box[2:] - box[:2]
    centre = box[:2] + sides * rng.beta(0.5, 0.5, 2)
    corners = centre + sides * rng.uniform(-0.65, 0.65, (6, 2))
    cover = np.zeros(ids.shape, np.uint8)
    cv2.fillConvexPoly(cover, cv2.convexHull(corners.astype(np.int32)), 1)
    y, x = np.divmod(np.flatnonzero(cover > 0), ids.shape[1])
    down, across = rng.integers(ids.shape)
    source = (y + down) % ids.shape[0], (x + across) % ids.shape[1]
    # A piece of another part would be a part without a label.
    free = ids[source] == 0
    rgb[y[free], x[free]] = rgb[source][free]
    ids[y[free], x[free]] = 0


def augment_photometric(rgb: Array, rng: np.random.Generator) -> Array:
    """Vary colour, blur, noise, sharpness and JPEG quality, to hide the renderer's look."""
    if rng.random() < 0.85:
        rgb = cv2.LUT(cv2.transform(rgb, _color_matrix(rng)), _tone_curve(rng))
    blur, compress = _transforms()
    # In a camera's order: optics, sensor, sharpening, compression.
    rgb = _apply_one_of(blur, 0.35, rgb, rng)
    if rng.random() < 0.4:
        rgb = _add_noise(rgb, rng)
    if rng.random() < 0.3:
        rgb = _sharpen(rgb, rng)
    return _apply_one_of(compress, 0.25, rgb, rng)


def recolor_regions(rgb: Array, ids: Array, rng: np.random.Generator) -> None:
    """Recolour in place: the background to any hue, and each part only slightly.

    So clutter of a part's colour is common, and a model's colour need not be quite the real one.
    """
    source = rgb.copy()
    for value in np.flatnonzero(np.bincount(ids.ravel())):
        if rng.random() >= 0.5:
            continue
        hue_deg = rng.normal(0, 5) if value else rng.uniform(-180, 180)
        saturation, gain = np.exp(rng.normal((0.1, 0), (0.25, 0.2)))
        inside = (ids == value).astype(np.uint8)
        x, y, width, height = cv2.boundingRect(inside)
        box = np.s_[max(y - 1, 0) : y + height + 1, max(x - 1, 0) : x + width + 1]
        changed = cv2.transform(source[box], gain * _hue_matrix(hue_deg, saturation))
        # A hard border would be an outline that no photo has.
        share = cv2.GaussianBlur(inside[box].astype(np.float32), (3, 3), 0.7)
        rgb[box] = cv2.blendLinear(changed, rgb[box], share, 1 - share)


def _color_matrix(rng: np.random.Generator) -> Array:
    """Draw saturation, white balance and a small hue shift, as colour often tells classes apart."""
    saturation = 0.0 if rng.random() < 0.02 else np.exp(rng.uniform(-0.6, 0.45))
    turned = _hue_matrix(rng.normal(0, 5), saturation)
    return np.exp(rng.normal(0, 0.05, (3, 1))) * turned


def _hue_matrix(hue_deg: float, saturation: float) -> Array:
    gray = np.tile(_LUMA, (3, 1))
    turn = cv2.Rodrigues(np.full(3, np.radians(hue_deg) / np.sqrt(3)))[0]
    return turn @ (gray + saturation * (np.eye(3) - gray))


def _tone_curve(rng: np.random.Generator) -> Array:
    gamma, gain, contrast = np.exp(rng.uniform((-0.35, -0.4, -0.3), (0.35, 0.3, 0.3)))
    levels = (np.linspace(0, 1, 256) ** gamma * gain - 0.35) * contrast + 0.35
    return np.rint(255 * levels.clip(0, 1)).astype(np.uint8)


def _add_noise(rgb: Array, rng: np.random.Generator) -> Array:
    shape = rgb.shape if rng.random() < 0.6 else rgb.shape[:2]
    size = int(np.prod(shape))
    start = rng.integers(max(_NOISE_BANK - size, 1))
    noise = np.resize(_noise_bank()[start : start + size], shape) * np.float32(rng.uniform(1, 9))
    if noise.ndim == 2:
        noise = cv2.cvtColor(noise, cv2.COLOR_GRAY2RGB)
    return cv2.add(rgb, noise, dtype=cv2.CV_8U)


def _sharpen(rgb: Array, rng: np.random.Generator) -> Array:
    """Apply an unsharp mask, which gives edges the halos that cameras do."""
    amount = rng.uniform(0.3, 1.8)
    soft = cv2.GaussianBlur(rgb, (7, 7), rng.uniform(0.7, 1.6))
    return cv2.addWeighted(rgb, 1 + amount, soft, -amount, 0)


@cache
def _noise_bank() -> Array:
    """Return reusable Gaussian noise. Drawing it afresh would cost more than the rest of a crop."""
    return np.random.default_rng(0).standard_normal(_NOISE_BANK, np.float32)


@cache
def _transforms() -> tuple[list[Any], list[Any]]:
    library = import_albumentations()
    return (
        [
            library.GaussianBlur(blur_limit=(7, 7), sigma_limit=(0.4, 1.4), p=1),
            library.MotionBlur(blur_limit=(3, 5), direction_range=(0, 0), allow_shifted=False, p=1),
        ],
        [library.ImageCompression(quality_range=(40, 95), p=1)],
    )


def _apply_one_of(choices: list[Any], chance: float, rgb: Array, rng: np.random.Generator) -> Array:
    if rng.random() >= chance:
        return rgb
    transform = choices[rng.integers(len(choices))]
    transform.set_random_seed(int(rng.integers(2**32)))
    return transform(image=rgb)["image"]
