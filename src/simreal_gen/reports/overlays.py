"""Labels drawn over images. Each function returns a new uint8 image."""

import colorsys
from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from simreal_gen.core.arrays import Array

Color = tuple[int, int, int]
_FONT, _FONT_SCALE = cv2.FONT_HERSHEY_SIMPLEX, 0.4


def class_color(obj_id: int) -> Color:
    """Return a class's bright RGB colour. Golden-ratio hue steps keep nearby ids apart."""
    red, green, blue = colorsys.hsv_to_rgb(obj_id * 0.618034 % 1, 0.85 - 0.25 * (obj_id % 2), 1)
    return round(255 * red), round(255 * green), round(255 * blue)


def draw_boxes(
    rgb: Array,
    boxes: Array | Sequence[Sequence[float]],
    labels: Sequence[str] | None = None,
    colors: Sequence[Color] | None = None,
    thickness: int = 2,
) -> Array:
    """Outline (x, y, width, height) boxes, each with its label. Empty boxes are skipped."""
    image = cv2.cvtColor(rgb, cv2.COLOR_GRAY2RGB) if rgb.ndim == 2 else np.array(rgb, order="C")
    for index, box in enumerate(boxes):
        if not (np.isfinite(box).all() and box[2] > 0 and box[3] > 0):
            continue
        x, y, width, height = (round(float(value)) for value in np.clip(box, -1e6, 1e6))
        color = class_color(index) if colors is None else colors[index]
        cv2.rectangle(image, (x, y), (x + width - 1, y + height - 1), color, thickness)
        if labels is not None and labels[index]:
            _draw_label(image, labels[index], x, y, color)
    return image


def _draw_label(image: Array, text: str, x: int, y: int, color: Color) -> None:
    (width, height), _ = cv2.getTextSize(text, _FONT, _FONT_SCALE, 1)
    x, y = max(min(x, image.shape[1] - width - 4), 0), max(y, height + 4)
    cv2.rectangle(image, (x, y - height - 4), (x + width + 3, y), color, cv2.FILLED)
    cv2.putText(image, text, (x + 2, y - 3), _FONT, _FONT_SCALE, (0, 0, 0), 1, cv2.LINE_AA)


def mask_layer(shape: Sequence[int], masks: Iterable[Array], colors: Sequence[Color]) -> Array:
    """Return an RGBA overlay with each mask translucent inside an opaque outline."""
    ids = np.zeros(shape[:2], np.uint16)
    for index, mask in enumerate(masks):
        ids[np.asarray(mask, bool)] = index + 1
    layer = np.array([(0, 0, 0, 0), *((*color, 90) for color in colors)], np.uint8)[ids]
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    layer[(cv2.morphologyEx(ids, cv2.MORPH_GRADIENT, cross) > 0) & (ids > 0), 3] = 255
    return layer


def draw_masks(rgb: Array, masks: Sequence[Array], colors: Sequence[Color]) -> Array:
    """Tint and outline (H, W) masks on an RGB image."""
    layer = mask_layer(rgb.shape, masks, colors)
    opacity = layer[..., 3:] / np.float32(255)
    return np.rint(rgb * (1 - opacity) + layer[..., :3] * opacity).astype(np.uint8)


def color_depth(depth: Array) -> Array:
    """Colour a depth map: near is red, far is blue, and no reading (0) is black."""
    valid = depth > 0
    near, far = np.percentile(depth[valid], (1, 99)) if valid.any() else (0, 1)
    levels = np.clip((far - depth) / max(far - near, 1e-9), 0, 1) * 225 + 20
    colored = cv2.applyColorMap(levels.astype(np.uint8), cv2.COLORMAP_TURBO)
    return colored[..., ::-1] * valid[..., None]
