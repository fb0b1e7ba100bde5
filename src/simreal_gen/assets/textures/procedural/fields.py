"""Building blocks of tiling textures: noise, blending, pasting, and packing into 8-bit maps."""

from collections.abc import Iterator
from itertools import product

import cv2
import numpy as np
from numpy.random import Generator

from simreal_gen.core.arrays import Array

Maps = dict[str, Array]  # "color", and perhaps "roughness" and "normal", as in `Surface`


def noise(
    rng: Generator, size: int, cycles: float, slope: float = 1.2, stretch: float = 1.0
) -> Array:
    """Draw tiling float32 (size, size) noise with mean 0 and standard deviation 1.

    The largest features repeat about `cycles` times down the tile and are `stretch` times as
    long across it. The amplitude of finer ones falls with the power `slope`.
    """
    down = np.fft.fftfreq(size, 1 / size).astype(np.float32)[:, None]
    across = np.fft.rfftfreq(size, 1 / size).astype(np.float32) * np.float32(stretch)
    amplitude = (1 + (down**2 + across**2) / np.float32(cycles**2)) ** np.float32(-slope / 2)
    amplitude[0, 0] = 0
    phases = rng.standard_normal((*amplitude.shape, 2), np.float32).view(np.complex64)[..., 0]
    field = np.fft.irfft2(phases * amplitude, (size, size))
    return (field / field.std()).astype(np.float32)


def grid(size: int) -> tuple[Array, Array]:
    """Return each texel's x and y from 0 to 1, as two float32 (size, size) arrays."""
    steps = (np.arange(size, dtype=np.float32) + 0.5) / size
    across, down = np.meshgrid(steps, steps)
    return across, down


def step(field: Array, start: float, end: float) -> Array:
    """Apply smoothstep: 0 where the field is `start`, and 1 where it is `end`."""
    t = np.clip((field - start) / (end - start), 0, 1)
    return t * t * (3 - 2 * t)


def mix(first: Array, second: Array, amount: Array) -> Array:
    """Blend two colours, or colour images, by a field."""
    start = np.asarray(first, np.float32)
    return start + (np.asarray(second, np.float32) - start) * amount[..., None]


def hsv(hue: float, saturation: float, value: float) -> Array:
    """Convert HSV, with the hue in turns, to float32 (3,) sRGB from 0 to 1."""
    ramps = np.clip(np.abs((hue * 6 + np.array([0, 4, 2])) % 6 - 3) - 1, 0, 1)
    return (value * (1 - saturation + saturation * ramps)).astype(np.float32)


def any_color(rng: Generator) -> Array:
    """Draw an everyday sRGB colour. About a third are white, grey or black."""
    if rng.random() < 0.35:
        return hsv(rng.random(), rng.uniform(0, 0.1), rng.choice([0.08, 0.2, 0.5, 0.85, 0.95]))
    # Reds, browns, yellows and blues are far more common than greens and purples.
    hue = rng.choice([rng.normal(0.06, 0.06), rng.normal(0.59, 0.04), rng.random()])
    return hsv(hue, rng.uniform(0.1, 0.9), rng.uniform(0.25, 0.95))


def wrapped(points: Array, size: int) -> Iterator[Array]:
    """Yield the copies of an outline (N, 2) that touch the tile, as whole pixels."""
    low, high = (points.min(axis=0) - 2) // size, (points.max(axis=0) + 2) // size
    for shift in product(*(range(int(a), int(b) + 1) for a, b in zip(low, high, strict=True))):
        yield (np.round(points) - np.array(shift) * size).astype(np.int32)


def paste(canvas: Array, patch: Array, left: int, top: int, alpha: Array | None = None) -> None:
    """Lay a patch on a tile. What passes one edge comes back in at the other."""
    for rows, patch_rows in _spans(top, patch.shape[0], len(canvas)):
        for columns, patch_columns in _spans(left, patch.shape[1], len(canvas)):
            target, piece = canvas[rows, columns], patch[patch_rows, patch_columns]
            if alpha is None:
                target[:] = piece
            else:
                target[:] = mix(target, piece, alpha[patch_rows, patch_columns])


def _spans(start: int, length: int, size: int) -> Iterator[tuple[slice, slice]]:
    """Yield matching slices of the tile and the patch, before and after the tile's edge."""
    start %= size
    before = min(length, size - start)
    yield slice(start, start + before), slice(0, before)
    if before < length:
        yield slice(0, length - before), slice(before, length)


def scratch_marks(rng: Generator, size: int, count: int) -> Array:
    """Draw thin bent strokes, mostly in one direction, as float32 (size, size) from 0 to 1."""
    canvas = np.zeros((size, size), np.uint8)
    usual = rng.uniform(0, np.pi)
    for _ in range(count):
        heading = usual + rng.normal(0, rng.choice([0.15, 2.0])) + rng.normal(0, 0.06, 5).cumsum()
        strides = np.column_stack([np.cos(heading), np.sin(heading)]) * rng.exponential(size / 40)
        depth = int(rng.integers(70, 256))
        for line in wrapped(rng.uniform(0, size, 2) + strides.cumsum(axis=0), size):
            cv2.polylines(canvas, [line], False, (depth,), 1, cv2.LINE_AA)
    return canvas.astype(np.float32) / 255


def to_bytes(field: Array) -> Array:
    return (np.clip(field, 0, 1) * 255 + 0.5).astype(np.uint8)


def normal_map(height: Array) -> Array:
    """Convert heights in texels to a uint8 (H, W, 3) normal map in OpenGL's convention."""
    along_u = (np.roll(height, -1, 1) - np.roll(height, 1, 1)) / 2
    along_v = (np.roll(height, 1, 0) - np.roll(height, -1, 0)) / 2  # v runs up the image
    scale = 0.5 / np.sqrt(along_u**2 + along_v**2 + 1)
    return to_bytes(np.dstack([-along_u * scale, -along_v * scale, scale]) + 0.5)


def maps(color: Array, roughness: Array | None = None, height: Array | None = None) -> Maps:
    """Pack float fields into 8-bit maps. One colour channel is grey, for a material to tint."""
    packed = {"color": to_bytes(color if color.ndim == 3 else np.dstack([color] * 3))}
    if roughness is not None:
        packed["roughness"] = to_bytes(roughness)
    if height is not None:
        packed["normal"] = normal_map(height)
    return packed
