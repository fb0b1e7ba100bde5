"""Clutter shapes."""

from collections.abc import Iterator

from simreal_gen.assets.builtin.solids import ball, block, rod, triangles
from simreal_gen.assets.prepared import diameter, prepare
from simreal_gen.assets.store import Arrays


def model_shapes() -> Iterator[tuple[str, Arrays]]:
    for name, solid in {"box": block((1, 2, 3)), "can": rod(1, -1, 1), "ball": ball(1)}.items():
        vertices, faces = triangles(solid)
        yield name, prepare(vertices / diameter(vertices), faces)
