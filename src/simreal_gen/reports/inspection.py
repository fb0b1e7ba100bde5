"""The findings of `inspect`, their text for a terminal, and thumbnails of meshes."""

import logging
import math
from dataclasses import dataclass, field

import cv2
import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.color import linear_to_bytes, srgb_to_linear
from simreal_gen.randomizers.layout.rotations import about_z, facing_down
from simreal_gen.scene.mesh import Mesh

_LINES = 40  # of each list in the terminal; the page has all
SIDE_PX = 200  # of each view in a thumbnail
_SAMPLES = 2  # along each side of a pixel
# Azimuth and elevation: from the front right above, and from the opposite side below.
_VIEWS_DEG = ((-55, 28), (125, -28))
_UNPAINTED = (0.42, 0.45, 0.5)
_LAMP = np.array([-0.35, 0.6, 0.72])  # right, up, and towards the eye


@dataclass(frozen=True)
class Card:
    """A picture on the page, with its title and facts."""

    title: str
    picture: str  # a data URI
    facts: dict[str, str]
    failed: bool = False


@dataclass
class Inspection:
    source: str
    figures: dict[str, str] = field(default_factory=dict)  # as in {"classes": "8"}
    rows: list[dict[str, str]] = field(default_factory=list)  # one a class, by column
    galleries: dict[str, list[Card]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # what would stop another command

    def text(self) -> str:
        figures = ", ".join(f"{value} {name}" for name, value in self.figures.items())
        lines = [f"{self.source}: {figures}.", *_table(self.rows)]
        lists = {"": self.notes, "Warning: ": self.warnings, "Error: ": self.errors}
        for start, messages in lists.items():
            lines += _truncated([start + message for message in messages])
        # Names come from files, and must not steer the terminal.
        return "".join(c if c.isprintable() or c == "\n" else "?" for c in "\n".join(lines))

    def add_count(self, count: int, singular: str, plural: str) -> None:
        self.figures[singular if count == 1 else plural] = f"{count:,}"


class NoteCollector(logging.Handler):
    """A log handler that adds each distinct message to an inspection's notes or warnings."""

    def __init__(self, found: Inspection) -> None:
        super().__init__(logging.INFO)
        self._found = found

    def emit(self, record: logging.LogRecord) -> None:
        messages = self._found.warnings if record.levelno >= logging.WARNING else self._found.notes
        if (text := record.getMessage()) not in messages:
            messages.append(text)


def _table(rows: list[dict[str, str]]) -> list[str]:
    if not rows:
        return []
    cells = [list(rows[0]), *(list(row.values()) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells[: _LINES + 1], strict=True)]
    header, *body = ("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    return [header, *_truncated(body)]


def _truncated(lines: list[str]) -> list[str]:
    more = len(lines) - _LINES
    return lines[:_LINES] + ([f"  and {more:,} more, on the page"] if more > 0 else [])


def thumbnail(
    mesh: Mesh, up: tuple[float, ...] | None = None, color: tuple[float, ...] | None = None
) -> Array:
    """Render two views of a mesh side by side, as uint8 RGBA. `color` replaces the mesh's own.

    It uses plain ray casting, so that no kernel has to be compiled.
    """
    from embreex.mesh_construction import TriangleMesh
    from embreex.rtcore_scene import EmbreeScene

    upright = np.eye(3) if up is None else facing_down(-np.array(up), 0.0)
    points = (mesh.vertices - mesh.bounds.mean(axis=0)) @ upright.T
    points /= np.linalg.norm(points, axis=1).max()
    scene = EmbreeScene()
    TriangleMesh(scene, points.astype(np.float32), np.ascontiguousarray(mesh.faces, np.int32))
    steps = np.linspace(-0.5, 0.5, SIDE_PX * _SAMPLES)
    grid = np.stack(np.meshgrid(steps, -steps), axis=-1).reshape(-1, 2)
    pictures = []
    for azimuth, elevation in np.radians(_VIEWS_DEG):
        sin, cos = math.sin(elevation), math.cos(elevation)
        # Its columns are right, up and towards the eye.
        axes = about_z(azimuth) @ np.array([[0, -sin, cos], [1, 0, 0], [0, cos, sin]])
        seen = points @ axes[:, :2]
        low, high = seen.min(axis=0), seen.max(axis=0)
        origins = ((low + high) / 2 + 1.1 * (high - low).max() * grid) @ axes[:, :2].T
        rays = np.tile(-axes[:, 2], (len(grid), 1))
        hits = scene.run((origins - 2 * rays).astype(np.float32), rays.astype(np.float32), output=1)
        pictures.append(_shaded(mesh, hits, upright.T @ axes, color))
    linear = cv2.resize(np.hstack(pictures), (2 * SIDE_PX, SIDE_PX), interpolation=cv2.INTER_AREA)
    cover = linear[..., 3:]
    rgb = linear_to_bytes(linear[..., :3] / np.maximum(cover, 1e-6))
    return np.dstack([rgb, np.rint(255 * cover).astype(np.uint8)])


def _shaded(
    mesh: Mesh, hits: dict[str, Array], axes: Array, color: tuple[float, ...] | None
) -> Array:
    """Shade ray hits as a linear float32 RGBA image. `axes` are the view's, in the model frame."""
    found = hits["primID"] >= 0
    corners, u, v = mesh.faces[hits["primID"][found]], hits["u"][found], hits["v"][found]
    weights = np.column_stack([1 - u - v, u, v])

    def at_hits(values: Array) -> Array:
        return np.einsum("nk,nki->ni", weights, values[corners])

    if mesh.normals is None:
        sides = mesh.vertices[corners[:, 1:]] - mesh.vertices[corners[:, :1]]
        normals = np.cross(sides[:, 0], sides[:, 1]) @ axes
    else:
        normals = at_hits(mesh.normals) @ axes
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-30
    normals *= np.sign(normals[:, 2:])  # both sides are shaded alike, as in the renderers
    albedo = np.array(color or ((1, 1, 1) if mesh.has_color else _UNPAINTED))
    if color is None and mesh.colors is not None:
        albedo = albedo * at_hits(mesh.colors)
    if color is None and mesh.texture is not None and mesh.uv is not None:
        pixels, uv = mesh.texture.pixels, at_hits(mesh.uv) * (1, -1) % 1
        columns, rows = np.rint(uv * (np.array(pixels.shape[1::-1]) - 1)).astype(int).T
        albedo = albedo * srgb_to_linear(pixels[rows, columns] / 255)
    picture = np.zeros((len(found), 4), np.float32)
    picture[found, :3] = albedo * (0.12 + 0.8 * np.maximum(normals @ _LAMP, 0)[:, None] ** 1.5)
    picture[found, 3] = 1
    return picture.reshape(SIDE_PX * _SAMPLES, -1, 4)
