"""Fixtures: unlabelled things that stand at a given pose in every scene."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.spatial.transform import Rotation

from simreal_gen.assets.collision.solids import load_solid
from simreal_gen.assets.meshes.prepare import diameter, label_rows, linked_groups
from simreal_gen.assets.parts.entries import FixtureEntry
from simreal_gen.assets.parts.load import PartFile
from simreal_gen.assets.parts.part import Paint, Part
from simreal_gen.assets.store import content_key
from simreal_gen.core.arrays import Array
from simreal_gen.scene.mesh import Mesh

_MAX_BODIES = 64  # of one fixture that get collision shapes of their own
_CORNERS = np.array(list(product((-0.5, 0.5), repeat=3)))
_SIDES = np.array(
    [(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)]
)
# Triangles between the corners of a box, in the order of `product((low, high), repeat=3)`.
BOX_FACES = np.vstack([_SIDES[:, :3], _SIDES[:, [0, 2, 3]]])


@dataclass(frozen=True, eq=False)
class Fixture:
    name: str
    mesh: Mesh
    world_from_model: Array  # (4, 4), rigid, metres
    paint: Paint | None
    is_box: bool = False

    def pieces(self) -> list[Array]:
        """Return the (N, 3) corners of each convex collision piece, in the model's frame.

        A frame or a rack is mostly simple bodies, which are exact when taken one by one.
        """
        if self.is_box:
            return [self.mesh.vertices.astype(np.float64)]
        solids = [load_solid(body, concave=True) for body in self._bodies()]
        return [piece + solid.centre_m for solid in solids for piece in solid.pieces]

    def _bodies(self) -> list[Part]:
        vertices, faces = self.mesh.vertices, self.mesh.faces
        points = label_rows(vertices)[1][faces]
        ends = points.ravel(), np.roll(points, 1, axis=1).ravel()
        body_of = linked_groups(points.max() + 1, *ends)
        groups = body_of[points[:, 0]] if body_of.max() < _MAX_BODIES else np.zeros(len(faces), int)
        bodies = []
        for group in np.unique(groups):
            used, corners = np.unique(faces[groups == group].ravel(), return_inverse=True)
            own, triangles = vertices[used], corners.reshape(-1, 3).astype(np.int32)
            mesh = Mesh(content_key(own, triangles)[:32], own, triangles)
            bodies.append(Part(self.name, 0, mesh, diameter(own)))
        return [body for body in bodies if body.diameter_m > 0]


@dataclass(frozen=True)
class FixtureFile:
    """A fixture without its arrays, small enough to send to every worker."""

    name: str
    entry: FixtureEntry
    part: PartFile | None  # None for a box
    paint: Paint | None

    @property
    def hash(self) -> str:
        shape = self.part.hash if self.part else self.entry.box_m
        return content_key(shape, self.entry.position_m, self.entry.rotation_deg, self.paint)

    def load(self) -> Fixture:
        pose = np.eye(4)
        pose[:3, :3] = Rotation.from_euler("xyz", self.entry.rotation_deg, degrees=True).as_matrix()
        pose[:3, 3] = self.entry.position_m
        if self.part is None:
            mesh = boxes_mesh(np.zeros((1, 3)), np.array(self.entry.box_m))
            return Fixture(self.name, mesh, pose, self.paint, is_box=True)
        part = self.part.load(0)
        if part.origin_mm is not None:
            pose[:3, 3] += pose[:3, :3] @ part.origin_mm / 1000
        return Fixture(self.name, part.mesh, pose, self.paint)


def boxes_mesh(centres_m: Array, size_m: Array) -> Mesh:
    """Make one mesh of equal boxes at (N, 3) centres."""
    vertices = (centres_m[:, None] + _CORNERS * size_m).reshape(-1, 3).astype(np.float32)
    faces = (8 * np.arange(len(centres_m))[:, None, None] + BOX_FACES).reshape(-1, 3)
    return Mesh(content_key("boxes", vertices)[:32], vertices, faces.astype(np.int32))
