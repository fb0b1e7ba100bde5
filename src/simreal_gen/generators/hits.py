"""Primary rays: one through each pixel's centre, cast once for the labels and for `trace`."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.jit import inline, lane_kernel
from simreal_gen.core.simd.maths import block_pixels, broadcast, clamp, rotate, translation
from simreal_gen.core.simd.memory import BLOCK, aligned_empty, store_block
from simreal_gen.core.simd.types import Mask, Vec3, floats, ints, where
from simreal_gen.generators.embree import Tracer
from simreal_gen.generators.geometry import Geometry, facing_normal
from simreal_gen.generators.packets import COHERENT, intersect
from simreal_gen.scene.camera import Camera
from simreal_gen.scene.lens import Lens, pixel_to_ray

# Planes are padded to these multiples, so that kernels at half size still work on whole lanes.
_PAD_ROWS, _PAD_COLUMNS = 8, 32


class Eye(NamedTuple):
    """A camera as kernels take it."""

    lens: Lens
    width: int
    height: int
    world_from_camera: Array  # float32 (4, 4)
    camera_from_world: Array


class HitPlanes(NamedTuple):
    """Padded (H, W) planes; all but the rays are 0 where nothing is hit."""

    ids: Array  # int32: 1 + the instance
    depth: Array  # float32, z in metres
    normals: Array  # float32 (3, H, W), camera frame
    rays: Array  # float32 (2, H, W): x and y at z = 1
    triangles: Array  # int32
    corners: Array  # int32: weights of the second and third corner, 16 bits each


@dataclass(frozen=True, eq=False)
class Hits:
    """What one view's primary rays meet."""

    geometry: Geometry
    camera: Camera
    eye: Eye
    planes: HitPlanes
    skewed: bool = False  # whether each row shows another instant

    def crop(self, padded: Array) -> Array:
        return np.ascontiguousarray(padded[..., : self.eye.height, : self.eye.width])

    @property
    def ids(self) -> Array:
        return self.crop(self.planes.ids)

    @property
    def depth_m(self) -> Array:
        return self.crop(self.planes.depth)


def make_eye(camera: Camera) -> Eye:
    intrinsics = camera.intrinsics
    poses = (camera.world_from_camera, camera.camera_from_world)
    forward, backward = (np.ascontiguousarray(pose, np.float32) for pose in poses)
    return Eye(intrinsics.lens, int(intrinsics.width), int(intrinsics.height), forward, backward)


def cast_view(geometry: Geometry, camera: Camera) -> Hits:
    eye = make_eye(camera)
    planes = empty_planes(eye)
    _cast_view(geometry.tracer, geometry.normal_matrices, eye, planes)
    return Hits(geometry, camera, eye, planes)


def empty_planes(eye: Eye) -> HitPlanes:
    shape = _padded_shape(eye)
    return HitPlanes(
        ids=aligned_empty(shape, np.int32),
        depth=aligned_empty(shape, np.float32),
        normals=aligned_empty((3, *shape), np.float32),
        rays=aligned_empty((2, *shape), np.float32),
        triangles=aligned_empty(shape, np.int32),
        corners=aligned_empty(shape, np.int32),
    )


def cast_primary_only(geometry: Geometry, camera: Camera, width: int = 8) -> Array:
    """Padded ids from the primary rays and no other work: the yardstick of the benchmarks."""
    eye = make_eye(camera)
    ids = np.empty(_padded_shape(eye), np.int32)
    _cast_ids(geometry.tracer_of_width(width), eye, ids)
    return ids


def _padded_shape(eye: Eye) -> tuple[int, int]:
    return eye.height + -eye.height % _PAD_ROWS, eye.width + -eye.width % _PAD_COLUMNS


@inline
def in_image(eye: Eye, row: Any, column: Any) -> Mask:
    return (row >= 0) & (row < eye.height) & (column >= 0) & (column < eye.width)


@inline
def block_rays(eye: Eye, y: int, x: int) -> tuple[Vec3, Mask, Mask]:
    """A block's camera-frame rays, which of them exist, and which lie in the image."""
    row, column = block_pixels(y, x)
    ray, exists = pixel_to_ray(eye.lens, floats(column), floats(row))
    return ray, exists, in_image(eye, row, column)


@inline
def drifted(eye: Eye, origin: Vec3, drift: Array, y: int) -> Vec3:
    """Where a block's rays start under a rolling shutter, which moves them by `drift` a row.

    Rows beyond the image share the instant of its nearest row.
    """
    row = clamp(floats(block_pixels(y, 0)[0]), 0.0, eye.height - 1.0)
    return origin + broadcast(drift) * (row - (eye.height - 1) / 2)


@lane_kernel
def _cast_view(tracer: Tracer, normal_matrices: Array, eye: Eye, planes: HitPlanes) -> None:
    origin = translation(eye.world_from_camera)
    for y in range(0, planes.ids.shape[0], BLOCK):
        for x in range(0, planes.ids.shape[1], BLOCK):
            ray, exists, inside = block_rays(eye, y, x)
            direction = rotate(eye.world_from_camera, ray)
            hit = intersect(tracer, origin, direction, 0.0, math.inf, exists & inside, COHERENT)
            found = hit.instance >= 0
            normal = rotate(eye.camera_from_world, facing_normal(normal_matrices, hit, direction))
            corners = ints(hit.u * 65535.0) | (ints(hit.v * 65535.0) << 16)
            store_block(planes.ids, (y, x), hit.instance + 1)
            store_block(planes.depth, (y, x), where(found, hit.distance, 0.0))
            store_block(planes.normals, (0, y, x), normal.x)
            store_block(planes.normals, (1, y, x), normal.y)
            store_block(planes.normals, (2, y, x), normal.z)
            store_block(planes.rays, (0, y, x), ray.x)
            store_block(planes.rays, (1, y, x), ray.y)
            store_block(planes.triangles, (y, x), where(found, hit.triangle, 0))
            store_block(planes.corners, (y, x), where(found, corners, 0))


@lane_kernel
def _cast_ids(tracer: Tracer, eye: Eye, ids: Array) -> None:
    origin = translation(eye.world_from_camera)
    for y in range(0, ids.shape[0], BLOCK):
        for x in range(0, ids.shape[1], BLOCK):
            ray, exists, inside = block_rays(eye, y, x)
            direction = rotate(eye.world_from_camera, ray)
            hit = intersect(tracer, origin, direction, 0.0, math.inf, exists & inside, COHERENT)
            store_block(ids, (y, x), hit.instance + 1)
