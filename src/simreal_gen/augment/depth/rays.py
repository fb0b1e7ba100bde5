"""A depth camera's own rays, which pass through clear parts to whatever returns the pattern."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from simreal_gen.augment.depth.matching import Surfaces
from simreal_gen.augment.depth.reflectance import finish_table
from simreal_gen.augment.sensor.planes import empty_like
from simreal_gen.core.arrays import Array
from simreal_gen.core.kernels import simd
from simreal_gen.core.kernels.device import Device
from simreal_gen.core.kernels.jit import device_kernel, inline
from simreal_gen.core.kernels.simd import BLOCK, Floats, Ints, Mask, Vec3, dot, where
from simreal_gen.generators.pieces import has_clear, split_clear
from simreal_gen.generators.rays.geometry import Geometry
from simreal_gen.generators.rays.hits import KernelCamera, in_image, kernel_camera_of
from simreal_gen.generators.rays.queries import (
    COHERENT,
    SCATTERED,
    Tracer,
    facing_normal,
    intersect,
)
from simreal_gen.scene.camera import Camera
from simreal_gen.scene.lens import pixel_to_ray
from simreal_gen.scene.material import Material
from simreal_gen.scene.scene import Scene

_MAX_SURFACES = 9
_OFFSET = 5e-6  # of the way so far: a ray starts this far from the surface that it leaves
# With `clear_holes` at 1, the pattern is scrambled by what turns a ray further than this.
_TURN_RAD = math.radians(3)
_GLASS_WORDS = 8  # for each instance, so that `gather4` is aligned


class Stage(NamedTuple):
    """A scene as kernels see it in infrared."""

    tracer: Tracer
    normal_matrices: Array
    finishes: Array  # of `finish_table`
    glass: Array  # float32 (instances x _GLASS_WORDS,), of `_glass_row`


class RayPath(NamedTuple):
    """Where 16 rays end, in the world's frame."""

    ids: Ints  # 0 for a ray that meets nothing opaque, or whose pattern is lost on the way
    point: Vec3
    normal: Vec3
    length_m: Floats  # as parallax shows it: a solid looks shallower by its index of refraction
    passed: Floats  # the share of light
    scatter: Floats  # the square of the angle over which rough surfaces spread it, in radians


class InfraredScene:
    """A scene ready for a depth camera's rays, in pieces that are either clear or opaque."""

    def __init__(self, scene: Scene, device: Device) -> None:
        split = [split_clear(each) if has_clear(each) else [each] for each in scene.instances]
        # An instance's first piece keeps its id.
        pieces = *(each[0] for each in split), *(rest for each in split for rest in each[1:])
        self.geometry = geometry = Geometry(replace(scene, instances=pieces), device)
        glass = np.zeros((len(pieces), _GLASS_WORDS), np.float32)
        for row, piece in zip(glass, pieces, strict=True):
            row[:5] = _glass_row(piece.material)
        self.opaque = np.flatnonzero(glass[:, 0] == 0)
        tables = map(device.upload, (finish_table((), geometry.scene), glass.ravel()))
        self.stage = Stage(geometry.tracer, geometry.normal_matrices, *tables)
        self._has_clear = np.array([False, *map(has_clear, scene.instances)], np.int32)

    def look(self, camera: Camera, clear_holes: float) -> Surfaces:
        """Return the surfaces that a camera reads. Clear parts that hide all get id 0."""
        device, shape = self.geometry.device, (camera.intrinsics.height, camera.intrinsics.width)
        planes = (shape, np.int32), (shape, np.float32), ((3, *shape), np.float32)
        out = Surfaces(*(device.zeros(*plane) for plane in planes))
        self._recast(camera, clear_holes, np.ones(1, np.int32), 1, out)
        return out

    def look_through(
        self, camera: Camera, clear_holes: float, first: Surfaces, spacing: int
    ) -> Surfaces:
        """Do the same, given the first hits: a ray for each `spacing` squared that are clear."""
        device = self.geometry.device
        out = Surfaces(*map(empty_like, first))
        for source, target in zip(first, out, strict=True):
            device.copy(source, target)
        self._recast(camera, clear_holes, self._has_clear, spacing, out)
        return out

    def _recast(
        self, camera: Camera, clear_holes: float, by_id: Array, spacing: int, seen: Surfaces
    ) -> None:
        device = self.geometry.device
        arguments = kernel_camera_of(camera), float(clear_holes), device.upload(by_id), spacing
        device.launch(_look, self.stage, *arguments, seen)


def _glass_row(material: Material) -> tuple[float, ...]:
    """Return what a surface passes (0 if opaque), its index, its sides, absorption and scatter.

    A milky or frosted one shows the pattern on itself, so it counts as opaque.
    """
    if material.transmission * (1 - material.roughness) < 0.5:
        return 0, 1, 1, 0, 0
    sides = 2 if material.thin else 1
    passed = max(material.transmission * max(material.color) ** (sides / 2), 1e-6)
    scatter = sides * ((material.ior - 1) * material.roughness**2) ** 2
    return passed, material.ior, sides, min(material.absorption_per_m), scatter


@inline
def _refract(direction: Vec3, normal: Vec3, ratio: Floats) -> tuple[Vec3, Floats, Mask]:
    """Return the new direction, Fresnel's transmittance after Schlick, and which rays pass."""
    cosine = -dot(direction, normal)
    squared = 1.0 - ratio * ratio * (1.0 - cosine * cosine)
    onward = simd.sqrt(max(squared, 0.0))
    head_on, rest = (1.0 - ratio) / (1.0 + ratio), 1.0 - min(cosine, onward)
    passed = (1.0 - head_on * head_on) * (1.0 - (rest * rest) * (rest * rest) * rest)
    return direction * ratio + normal * (ratio * cosine - onward), passed, squared > 0.0


@inline
def follow(stage: Stage, origin: Vec3, direction: Vec3, going: Mask, clear_holes: float) -> RayPath:
    """Follow unit rays to the first opaque surface, or until clear parts spoil the pattern."""
    zero, first_direction = simd.floats(0.0), direction
    ids, end_normal, length_m, passed, scatter = simd.ints(0), direction, zero, zero + 1.0, zero
    index, absorption = zero + 1.0, zero  # of the medium that the ray is in
    for surface in range(_MAX_SURFACES):
        if not simd.any_lane(going):
            break
        order = SCATTERED if surface > 1 else COHERENT
        hit = intersect(stage.tracer, origin, direction, 0.0, math.inf, going, order)
        going = going & (hit.instance >= 0)
        way, row = where(going, hit.distance, 0.0), hit.instance * _GLASS_WORDS
        normal = facing_normal(stage.normal_matrices, hit, direction)
        clarity, ior, sides, inner = simd.gather4(stage.glass, row, going)
        origin, length_m, lost = origin + direction * way, length_m + way / index, absorption * way
        passed = passed / (1.0 + lost * (1.0 + 0.5 * lost))
        ends = going & (clarity == 0.0)
        ids, end_normal = where(ends, hit.instance + 1, ids), where(ends, normal, end_normal)
        going = going & ~ends

        is_thin, is_inside = sides > 1.0, index > 1.0
        beyond = where(is_inside, 1.0, ior)
        bent, fresnel, passes = _refract(
            direction, normal, where(is_thin, 1.0 / ior, index / beyond)
        )
        going = going & passes
        passed *= where(going, clarity * where(is_thin, fresnel * fresnel, fresnel), 1.0)
        scatter += simd.gather(stage.glass, row + 4, going)
        origin = where(going, origin - normal * (_OFFSET * max(length_m, 1.0)), origin)
        crosses = going & ~is_thin
        direction, index = where(crosses, bent, direction), where(crosses, beyond, index)
        absorption = where(crosses, where(is_inside, 0.0, inner), absorption)
        # Inside a solid a ray may yet turn back. The pattern passes twice: there and back.
        change = where(index > 1.0, 0.0, direction - first_direction)
        going = going & ((dot(change, change) + scatter) * clear_holes**2 <= _TURN_RAD**2)
        going = going & (passed * passed >= clear_holes)
    return RayPath(ids, origin, end_normal, length_m, passed, scatter)


@inline
def follow_pixels(
    stage: Stage,
    camera: KernelCamera,
    row: Floats,
    column: Floats,
    wanted: Mask,
    clear_holes: float,
) -> tuple[RayPath, Floats]:
    """Follow the rays of 16 pixels. Return their paths, and the z that each seems at."""
    ray, exists = pixel_to_ray(camera.lens, column, row)
    ray, pose = simd.normalize(ray), camera.world_from_camera
    going = wanted & exists & (column < camera.width)
    path = follow(stage, simd.translation(pose), simd.rotate(pose, ray), going, clear_holes)
    return path, path.length_m * ray.z


@inline
def _to_recast(
    camera: KernelCamera, by_id: Array, ids: Array, row: Ints, column: Ints
) -> tuple[Ints, Mask]:
    at, inside = row * camera.width + column, in_image(camera, row, column)
    return at, simd.gather(by_id, simd.gather(ids, at, inside), inside) != 0


@device_kernel
def _look(
    stage: Stage, camera: KernelCamera, clear_holes: float, by_id: Array, step: int, seen: Surfaces
) -> None:
    """Replace the pixels whose ids are marked. A square of `step` of them shares one ray."""
    size, middle = camera.height * camera.width, 0.5 * (step - 1)
    for y, x in simd.grid(camera.height, camera.width, BLOCK * step, BLOCK * step):
        row, column = simd.block_pixels(0, 0)
        row, column, wanted = row * step + y, column * step + x, ~simd.everywhere()
        for each in range(step * step):
            _, mask = _to_recast(camera, by_id, seen.ids, row + each // step, column + each % step)
            wanted |= mask
        if not simd.any_lane(wanted):
            continue
        path, z = follow_pixels(stage, camera, row + middle, column + middle, wanted, clear_holes)
        normal = simd.rotate(camera.camera_from_world, path.normal)
        for each in range(step * step):
            at, mask = _to_recast(camera, by_id, seen.ids, row + each // step, column + each % step)
            simd.scatter(seen.ids, at, path.ids, mask)
            simd.scatter(seen.depth_m, at, z, mask)
            for axis, value in enumerate((normal.x, normal.y, normal.z)):
                simd.scatter(seen.normals, at + axis * size, value, mask)
