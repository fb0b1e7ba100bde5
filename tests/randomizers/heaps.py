"""Arrangements of plain boxes, for the factors that need no physics."""

from itertools import product

import numpy as np

from simreal_gen.randomizers.arrangement import Arrangement, Placed
from simreal_gen.scene.mesh import Mesh


def block(size, color=None):
    """The corners of a box that stands on z = 0."""
    corners = np.float32(list(product((-0.5, 0.5), (-0.5, 0.5), (0, 1)))) * np.float32(size)
    colors = None if color is None else np.tile(np.float32(color), (8, 1))
    return Mesh(f"block {size} {color}", corners, np.int32([[0, 1, 2]]), colors=colors)


def at(x, y, z=0.0):
    pose = np.eye(4)
    pose[:3, 3] = x, y, z
    return pose


def heap(kind="table", size=0.1, parts=6, clutter=0, color=None, classes=2):
    """Cubes of diameter `size` in an area of 6 x 4 times that, with clutter around them."""
    rng = np.random.default_rng(0)
    cube = block((size / 3**0.5,) * 3, color)
    objects = [Placed("ground", "ground", block((99 * size, 99 * size, 0)), at(0, 0))]
    height = 2 * size if kind == "bin" else size / 3**0.5
    if kind == "bin":
        objects.append(Placed("bin", "bin", block((6 * size, 4 * size, height)), at(0, 0)))
    for number in range(parts):
        pose, obj_id = at(*rng.uniform(-1, 1, 2) * (2.5 * size, 1.5 * size)), 1 + number % classes
        objects.append(Placed("part", f"class{obj_id}", cube, pose, obj_id))
    for _ in range(clutter):
        pose = at(*rng.uniform(-8, 8, 2) * size)
        objects.append(Placed("clutter", "box", block((1, 1, 2)), pose, scale=(2 * size,) * 3))
    workspace = np.array([[-3 * size, -2 * size, 0], [3 * size, 2 * size, height]])
    return Arrangement(tuple(objects), workspace, size)
