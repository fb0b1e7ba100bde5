"""Checks of which way textures lie and what their values mean. Each returns its error."""

from dataclasses import replace

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.generators.conformance import props
from simreal_gen.generators.conformance.light import compass
from simreal_gen.generators.conformance.props import ORIGIN, Render, camera_at, matte
from simreal_gen.scene.light import Environment
from simreal_gen.scene.material import SCRATCH_COLOR, Surface
from simreal_gen.scene.mesh import Texture
from simreal_gen.scene.scene import Instance, Scene

# The four quarters of an image as it is seen, the top row first.
_QUARTERS = np.array([[(230, 40, 40), (40, 200, 60)], [(50, 60, 220), (128, 128, 128)]], np.uint8)
_QUARTER_POINTS = ((-0.25, 0.25, 0), (0.25, 0.25, 0), (-0.25, -0.25, 0), (0.25, -0.25, 0))
_QUARTER_COLORS = np.where(
    _QUARTERS > 10, ((_QUARTERS / 255 + 0.055) / 1.055) ** 2.4, _QUARTERS / 255 / 12.92
).reshape(4, 3)
_TINT = (0.9, 0.7, 0.8)


def mesh_texture_error(render: Render) -> float:
    """A mesh's sRGB texture stands upright in its UV square, and the material tints it."""
    mesh = replace(props.square(), key="check textured", texture=_quartered("colors", _QUARTERS))
    seen = _quarters_seen(render, Instance(mesh, ORIGIN, matte(_TINT)))
    return props.worst(seen, _QUARTER_COLORS * _TINT)


def vertex_color_error(render: Render) -> float:
    """Vertex colours are linear, and blend across triangles."""
    square = props.square()
    mesh = replace(square, key="check painted", colors=square.vertices + np.float32(0.5))
    seen = _quarters_seen(render, Instance(mesh, ORIGIN, matte(_TINT)))
    return props.worst(seen, np.add(_QUARTER_POINTS, 0.5) * _TINT)


def surface_error(render: Render) -> float:
    """A surface tiles in metres of the scaled model, from its offset."""
    surface = Surface("check surface", _quartered("colors", _QUARTERS))
    material = replace(matte(_TINT), surface=surface, tile_m=1.0, uv_offset=(0.5, 0.0))
    seen = _quarters_seen(render, Instance(props.square(), ORIGIN, material, scale=(3, 2, 1)))
    return props.worst(seen, _QUARTER_COLORS[[2, 3, 0, 1]] * _TINT)


def wear_error(render: Render) -> float:
    """Scratches, then dirt, blend over the colour where the wear map says."""
    marks = np.array([[(0, 0, 0), (255, 0, 0)], [(0, 255, 0), (128, 255, 0)]], np.uint8)
    material = replace(
        matte((0.1, 0.8, 0.3)),
        wear=_quartered("wear", marks),
        wear_tile_m=1.0,
        uv_offset=(0.5, 0.5),
        dirt=0.8,
        scratches=0.7,
    )
    dirt, scratches = (marks.reshape(4, 3, 1) / 255).transpose(1, 0, 2)[:2]
    expected = material.color + 0.7 * scratches * np.subtract(SCRATCH_COLOR, material.color)
    expected += 0.8 * dirt * (material.dirt_color - expected)
    return props.worst(_quarters_seen(render, Instance(props.square(), ORIGIN, material)), expected)


def normal_map_error(render: Render) -> float:
    """A mirror with a normal map shows the sky where red leans it to +u and green to +v."""
    leans = np.array([[(190, 128, 238), (128, 190, 238)], [(66, 128, 238), (128, 66, 238)]])
    white = _quartered("white", np.full((2, 2, 3), 255))
    surface = Surface("check bumps", white, normal=_quartered("leans", leans))
    mirror = replace(
        matte(), roughness=0.1, metallic=1.0, surface=surface, tile_m=1.0, uv_offset=(0.5, 0.5)
    )
    instance = Instance(props.square(), ORIGIN, replace(mirror, bump=0.5))
    normals = _unit((leans.reshape(4, 3) / 127.5 - 1) * (0.5, 0.5, 1))
    rays = _unit(np.subtract(_QUARTER_POINTS, (0, 0, 1.7)))
    reflected = rays - 2 * (rays * normals).sum(axis=1, keepdims=True) * normals
    seen = _quarters_seen(render, instance, Environment(compass()))
    return props.worst(seen, (1 + reflected) / 2)


def _quartered(name: str, quarters: Array) -> Texture:
    return Texture(f"check {name}", quarters.repeat(16, axis=0).repeat(16, axis=1).astype(np.uint8))


def _quarters_seen(render: Render, instance: Instance, sky: Environment | None = None) -> Array:
    frame = render(Scene((instance,), (camera_at((0.0, 0.0, 1.7)),), sky or Environment()))
    return np.array([props.color_at(frame, point, 6) for point in _QUARTER_POINTS])


def _unit(vectors: Array) -> Array:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
