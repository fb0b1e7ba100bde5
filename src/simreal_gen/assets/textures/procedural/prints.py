"""Busy surfaces: labels, packaging, and stand-ins for photos.

They teach a detector that text, sharp edges and patches of colour are not parts.
"""

import string

import cv2
import numpy as np
from numpy.random import Generator

from simreal_gen.assets.textures.procedural.fields import (
    Maps,
    any_color,
    grid,
    hsv,
    maps,
    mix,
    noise,
    paste,
    step,
    to_bytes,
    wrapped,
)
from simreal_gen.core.arrays import Array

_SIZE = 512
Ink = tuple[int, ...]


def _ink(color: Array) -> Ink:
    return tuple(to_bytes(color).tolist())


def _write(rng: Generator, patch: Array, ink: Ink, line_px: int) -> None:
    """Fill a patch with lines of made-up words."""
    height, width = patch.shape[:2]
    letters = list(
        string.ascii_uppercase + string.digits if rng.random() < 0.5 else string.ascii_lowercase
    )
    font, weight = int(rng.choice([0, 2, 3])), 1 + line_px // 16
    for baseline in range(line_px, height, line_px + line_px // 4):
        count = max(2, int(rng.uniform(1.2, 2.2) * width / line_px))
        text = "".join(rng.choice(letters + [" "] * 5, count))
        cv2.putText(patch, text, (3, baseline), font, line_px / 30, ink, weight, cv2.LINE_AA)


def label(rng: Generator, width: int, height: int) -> Array:
    """Draw a uint8 (height, width, 3) paper label with text, and often a barcode."""
    patch = np.full((height, width, 3), rng.integers(205, 245), np.uint8)
    if rng.random() < 0.2:
        patch[:] = _ink(0.5 + 0.5 * any_color(rng))
    _write(rng, patch, (25, 25, 30), int(rng.integers(7, 16)))
    if rng.random() < 0.6:
        bars = np.repeat(np.arange(width) % 2, rng.integers(1, 5, width))[: width - 12]
        patch[height * 3 // 5 :] = 235
        patch[height * 3 // 5 + 2 : -3, 6:-6] = (235 - 215 * bars)[:, None]
    return patch


def _outline(rng: Generator, radius: float) -> Array:
    """Draw an (N, 2) outline about the origin: an oval, a box, a bar, a shard or a blob."""
    kind = rng.integers(5)
    corners = (20, 4, 4, int(rng.integers(3, 7)), 20)[kind]
    angles = (np.arange(corners) + 0.5) * 2 * np.pi / corners
    reach = np.full(corners, radius)
    if kind == 3:
        reach *= rng.uniform(0.5, 1.2, corners)
    if kind == 4:
        reach *= 1 + 0.3 * np.sin(rng.integers(2, 5) * angles) + 0.15 * np.cos(3 * angles + radius)
    flat = rng.uniform(0.04, 0.2) if kind == 2 else rng.uniform(0.45, 1)
    points = reach * (np.cos(angles) + 1j * flat * np.sin(angles)) * np.exp(1j * rng.uniform(0, 7))
    return np.column_stack([points.real, points.imag])


def _panel(rng: Generator, width: int, height: int, palette: list[Array]) -> Array:
    """Draw one side of a package, as uint8 (height, width, 3)."""
    paper, other, accent = (palette[i] for i in rng.permutation(len(palette))[:3])
    fade = np.linspace(0, rng.choice([0, 0, 1]), height)[:, None].repeat(width, 1)
    patch = to_bytes(mix(paper, other, fade))
    for _ in range(rng.integers(0, 6)):
        outline = _outline(rng, rng.uniform(0.1, 0.6) * max(width, height))
        points = (outline + rng.random(2) * (width, height)).astype(np.int32)
        cv2.fillPoly(patch, [points], _ink(palette[rng.integers(len(palette))]), cv2.LINE_AA)
    split = int(height * rng.uniform(0.3, 0.7))
    _write(rng, patch[:split], _ink(accent), max(8, int(split * rng.uniform(0.3, 0.8))))
    if rng.random() < 0.6:
        _write(rng, patch[split:], (20,) * 3 if paper.mean() > 0.45 else (235,) * 3, 9)
    return patch


def packaging(rng: Generator) -> Maps:
    """Draw panels in a few colours with headlines, small print and labels."""
    palette = [any_color(rng) for _ in range(4)] + [np.full(3, 0.92, np.float32)]
    canvas = np.full((_SIZE, _SIZE, 3), _ink(palette[0]), np.uint8)
    for largest in np.geomspace(480, 90, rng.integers(8, 20)):
        width, height = (int(side) for side in largest * rng.uniform(0.45, 1, 2))
        is_label = largest < 220 and rng.random() < 0.35
        patch = label(rng, width, height) if is_label else _panel(rng, width, height, palette)
        paste(canvas, np.rot90(patch, rng.choice([0, 0, 0, 1])), *rng.integers(_SIZE, size=2))
    return {"color": canvas}


def _pattern(rng: Generator, side: int, grain: Array) -> Array:
    """Draw the float32 (side, side, 3) fill of one piece of a collage."""
    first, second = any_color(rng), any_color(rng)
    across, down = grid(side)
    kind = rng.integers(8)
    if kind == 0 and side > 40:
        return label(rng, side, side) / np.float32(255)
    if kind == 1 and side > 40:
        return _panel(rng, side, side, [first, second, any_color(rng)]) / np.float32(255)
    if kind == 2:
        waves = np.sin(across * rng.uniform(10, 60)) * np.cos(down * rng.choice([0, 20, 45]))
        return mix(first, second, step(waves, -0.2, 0.2))
    left, top = rng.integers(_SIZE - side + 1, size=2)
    crop = grain[top : top + side, left : left + side]
    if kind == 3:
        return mix(first, second, step(crop, -1, 1))
    lit = 1 + rng.normal(0, 0.4) * (across - 0.5) + rng.normal(0, 0.4) * (down - 0.5)
    return first * (lit + rng.uniform(0, 0.1) * crop)[..., None]


def collage(rng: Generator) -> Maps:
    """Draw shaded and printed shapes that cast shadows on each other, like things on a desk."""
    grain = noise(rng, _SIZE, 10)
    canvas = any_color(rng) * (1 + 0.05 * grain)[..., None]
    for radius in np.geomspace(rng.uniform(70, 130), 12, rng.integers(30, 80)):
        side = int(2.9 * radius) + 8
        mask = np.zeros((side, side), np.uint8)
        outline = (_outline(rng, radius) + side / 2).astype(np.int32)
        cv2.fillPoly(mask, [outline], (255,), cv2.LINE_AA)
        alpha = mask / np.float32(255)
        soft = cv2.blur(alpha, (side // 10 + 1,) * 2)
        left, top = rng.integers(_SIZE, size=2)
        paste(canvas, np.zeros((side, side, 3), np.float32), left + 2, top + side // 30, 0.6 * soft)
        piece = np.rot90(_pattern(rng, side, grain), int(rng.integers(4)))
        paste(canvas, piece * (0.55 + 0.45 * soft)[..., None], left, top, alpha)
    return maps(canvas)


def dead_leaves(rng: Generator) -> Maps:
    """Draw overlapping shapes of all sizes, which gives the statistics of natural images."""
    palette = np.array([any_color(rng) for _ in range(rng.integers(3, 14))])
    canvas = np.full((_SIZE, _SIZE, 3), _ink(palette[0]), np.uint8)
    count = int(rng.integers(150, 600))
    for radius in rng.uniform(120, 220) / np.sqrt(np.arange(1, count)):
        ink = _ink(palette[rng.integers(len(palette))] * rng.uniform(0.6, 1.15))
        for points in wrapped(_outline(rng, radius) + rng.uniform(0, _SIZE, 2), _SIZE):
            cv2.fillPoly(canvas, [points], ink, cv2.LINE_AA)
    shade = (0.92 + rng.uniform(0.04, 0.14) * noise(rng, _SIZE, 4, 1.4)) / 255
    return maps(canvas * shade[..., None])


def _bold_color(rng: Generator) -> Array:
    """Draw an sRGB printing colour: black, white or a pure ink."""
    if rng.random() < 0.5:
        return hsv(rng.random(), rng.uniform(0, 0.12), rng.choice([0.1, 0.22, 0.85, 0.97]))
    return hsv(rng.random(), rng.uniform(0.55, 1), rng.uniform(0.3, 1))


def _picture(rng: Generator, side: int, fields: list[Array], palette: list[Array]) -> Array:
    """Draw a uint8 (side, side, 3) imitation of a printed photo, with soft and hard edges."""
    picture = np.broadcast_to(palette[rng.integers(len(palette))], (side, side, 3))
    for index in rng.integers(len(fields), size=3):
        left, top = rng.integers(_SIZE - side + 1, size=2)
        start, softness = rng.uniform(-0.8, 0.6), rng.choice([0.1, 0.6, 2])
        amount = step(fields[index][top : top + side, left : left + side], start, start + softness)
        picture = mix(picture, palette[rng.integers(len(palette))], amount)
    return to_bytes(picture)


def poster(rng: Generator) -> Maps:
    """Draw pictures, headlines, shapes and strokes, with stronger edges than most parts have."""
    palette = [_bold_color(rng) for _ in range(rng.integers(4, 12))]
    palette += [np.full(3, level, np.float32) for level in (0.12, 0.95)]
    fields = [noise(rng, _SIZE, cycles, 2.8) for cycles in (4, 9, 20)]
    canvas = np.full((_SIZE, _SIZE, 3), _ink(palette[0]), np.uint8)
    for side in np.geomspace(400, 28, rng.integers(25, 90)).astype(int).tolist():
        paper, ink = (_ink(palette[index]) for index in rng.permutation(len(palette))[:2])
        piece, kind = np.full((side, side, 3), paper, np.uint8), rng.integers(5)
        if kind < 2:
            piece = _picture(rng, side, fields, palette)
        elif kind == 2:
            _write(rng, piece, ink, int(np.clip(side * rng.uniform(0.08, 0.5), 8, 70)))
        elif kind == 3:
            for _ in range(rng.integers(2, 9)):
                points = _outline(rng, side * rng.uniform(0.1, 0.6)) + rng.uniform(0, side, 2)
                width = int(rng.integers(1, 4 + side // 20))
                cv2.polylines(piece, [points.astype(np.int32)], False, ink, width, cv2.LINE_AA)
        mask = np.zeros((side, side), np.uint8)
        outline = _outline(rng, 0.6 * side) + side / 2
        cv2.fillPoly(mask, [outline.astype(np.int32)], (255,), cv2.LINE_AA)
        left, top = rng.integers(_SIZE, size=2)
        paste(canvas, np.rot90(piece, int(rng.integers(4))), left, top, mask / np.float32(255))
    return {"color": canvas}
