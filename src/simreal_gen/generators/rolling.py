"""A rolling shutter's primary rays: each row meets the scene as it is at that row's instant.

Things move without turning, so it is enough to move the rays' origins the other way, once for each
group of things that share a velocity.
"""

import math

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.jit import lane_kernel
from simreal_gen.core.simd.maths import rotate, translation
from simreal_gen.core.simd.memory import BLOCK, gather, load_block, store_block
from simreal_gen.core.simd.types import ints, where
from simreal_gen.generators.embree import Tracer, instanced_bvh
from simreal_gen.generators.geometry import Geometry, facing_normal
from simreal_gen.generators.hits import (
    Eye,
    HitPlanes,
    Hits,
    block_rays,
    drifted,
    empty_planes,
    make_eye,
)
from simreal_gen.generators.packets import COHERENT, intersect
from simreal_gen.scene.camera import Camera, Shutter
from simreal_gen.scene.scene import Scene


def relative_motion(scene: Scene, camera: Camera) -> tuple[Shutter, Array]:
    """The shutter, if anything moves, and float32 (ids, 3): velocities in the camera's frame."""
    velocities = np.zeros((len(scene.instances) + 1, 3), np.float32)
    if camera.shutter and scene.instances:
        own = np.array([instance.velocity_m_s for instance in scene.instances], float)
        velocities[1:] = (own - camera.velocity_m_s) @ camera.world_from_camera[:3, :3]
    return camera.shutter if camera.shutter and velocities.any() else Shutter(), velocities


def cast_rolling(geometry: Geometry, camera: Camera, readout_s: float) -> Hits:
    eye = make_eye(camera)
    planes = empty_planes(eye)
    for plane in planes:
        plane.fill(0)
    velocities = np.array([instance.velocity_m_s for instance in geometry.scene.instances], float)
    for velocity in np.unique(velocities, axis=0):
        members = np.flatnonzero((velocities == velocity).all(axis=1)).astype(np.int32)
        placements = np.ascontiguousarray(geometry.world_from_mesh[members, :3], np.float32)
        tree = instanced_bvh([geometry.mesh_trees[index] for index in members], placements)
        drift = (camera.velocity_m_s - velocity) * (readout_s / eye.height)
        _cast_group(tree.tracer(), members, geometry.normal_matrices[members], eye, drift, planes)
    return Hits(geometry, camera, eye, planes, skewed=True)


def at_pose(hits: Hits) -> Hits:
    """The same surface points, where they lie at the instant of the poses.

    `trace` lights the scene of that instant, so this lets it shade each pixel of a skewed image.
    """
    shutter, velocities = relative_motion(hits.geometry.scene, hits.camera)
    planes, height = hits.planes, hits.eye.height
    rows = np.arange(len(planes.ids), dtype=np.float32)[:, None]
    late_s = (rows - (height - 1) / 2) * (shutter.readout_s / height)
    x, y, z = (axis[planes.ids] * late_s for axis in velocities.T)
    found = planes.ids != 0
    depth = np.where(found, np.maximum(planes.depth - z, 1e-3 * planes.depth), 0)
    rays = planes.rays.copy()
    np.divide(planes.rays * planes.depth - (x, y), depth, out=rays, where=depth > 0)
    moved = planes._replace(depth=depth, rays=rays)
    return Hits(hits.geometry, hits.camera, hits.eye, moved, skewed=True)


@lane_kernel
def _cast_group(
    tracer: Tracer,
    members: Array,
    normal_matrices: Array,
    eye: Eye,
    drift: Array,
    planes: HitPlanes,
) -> None:
    """Write the group's hits where they are nearer than what the planes hold."""
    for y in range(0, planes.ids.shape[0], BLOCK):
        origin = drifted(eye, translation(eye.world_from_camera), drift, y)
        for x in range(0, planes.ids.shape[1], BLOCK):
            at = y, x
            ray, exists, inside = block_rays(eye, y, x)
            direction = rotate(eye.world_from_camera, ray)
            ids, depth = load_block(planes.ids, at), load_block(planes.depth, at)
            far = where(ids != 0, depth, math.inf)
            hit = intersect(tracer, origin, direction, 0.0, far, exists & inside, COHERENT)
            found = hit.instance >= 0
            normal = rotate(eye.camera_from_world, facing_normal(normal_matrices, hit, direction))
            corners = ints(hit.u * 65535.0) | (ints(hit.v * 65535.0) << 16)
            store_block(planes.ids, at, where(found, gather(members, hit.instance, found) + 1, ids))
            store_block(planes.depth, at, where(found, hit.distance, depth))
            for axis, value in enumerate((normal.x, normal.y, normal.z)):
                held = load_block(planes.normals, (axis, y, x))
                store_block(planes.normals, (axis, y, x), where(found, value, held))
            store_block(planes.rays, (0, y, x), ray.x)
            store_block(planes.rays, (1, y, x), ray.y)
            triangles = where(found, hit.triangle, load_block(planes.triangles, at))
            store_block(planes.triangles, at, triangles)
            store_block(planes.corners, at, where(found, corners, load_block(planes.corners, at)))
