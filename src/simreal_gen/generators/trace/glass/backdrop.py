"""The light that a path finds where it ends: on an opaque surface, in the sky or at a lamp."""

from typing import NamedTuple

from simreal_gen.core.arrays import Array
from simreal_gen.core.kernels import simd
from simreal_gen.core.kernels.jit import inline
from simreal_gen.core.kernels.simd import Floats, Ints, Mask, Vec3, dot, gather, vec3, where
from simreal_gen.generators.rays.hits import HitPlanes, KernelCamera
from simreal_gen.generators.trace.glass.probes import rays_at
from simreal_gen.generators.trace.lamps import basis_around, lamp_response
from simreal_gen.generators.trace.light_cache import (
    Bounce,
    LightCache,
    World,
    bounced_light,
    mean_light,
)
from simreal_gen.generators.trace.sky import diffuse_sky, glossy_sky
from simreal_gen.scene.lens import point_to_pixel

# A pixel shows a point if it shows the same object, with a normal and a depth this close.
_SAME_COSINE, _SAME_DEPTH = 0.7, 0.05


class OpaqueView(NamedTuple):
    """A view of the opaque instances alone, with the shadows of the clear ones."""

    world: World
    cache: LightCache
    camera: KernelCamera
    planes: HitPlanes
    radiance: Array  # padded float32 (3, H, W)


@inline
def shutter_shift(backdrop: OpaqueView, row: Ints, column: Ints, mask: Mask) -> Vec3:
    """Return how many columns and rows a rolling shutter has moved what some pixels show."""
    planes = backdrop.planes
    ray = rays_at(planes, row * planes.ids.shape[1] + column, mask)
    across, down, _ = point_to_pixel(backdrop.camera.lens, ray)
    return vec3(column - across, row - down, 0.0)


@inline
def _mirrored(place: Floats, size: int) -> Floats:
    """Fold pixel coordinates into an image, as if mirrors stood at its borders."""
    last = simd.floats(size - 1)
    folded = last - abs(2.0 * simd.fraction(place / (2.0 * last)) - 1.0) * last
    return simd.clamp(folded, 0.0, last * 0.999999)


@inline
def _row_blend(radiance: Array, at: Ints, share: Floats, mask: Mask) -> Vec3:
    size = radiance[0].size
    left, right = simd.gather3(radiance, at, size, mask), simd.gather3(radiance, at + 1, size, mask)
    return simd.mix(left, right, share)


@inline
def _surface_light(backdrop: OpaqueView, end: Bounce, shift: Vec3) -> Vec3:
    """Read the backdrop where it shows a point, and the light cache where that is hidden."""
    camera, planes = backdrop.camera, backdrop.planes
    point = simd.transform(camera.camera_from_world, end.position)
    column, row, shown = point_to_pixel(camera.lens, point)
    x, y = _mirrored(column + shift.x, camera.width), _mirrored(row + shift.y, camera.height)
    width, found = planes.ids.shape[1], end.instance >= 0
    nearest, shown = simd.ints(y + 0.5) * width + simd.ints(x + 0.5), shown & found
    shown &= gather(planes.ids, nearest, shown) == end.instance + 1
    normal = simd.gather3(planes.normals, nearest, planes.ids.size, shown)
    shown &= dot(simd.rotate(camera.world_from_camera, normal), end.normal) > _SAME_COSINE
    # Beyond the image, the same face of the same object stands in.
    beyond = abs(x - column - shift.x) + abs(y - row - shift.y) > 0.5
    shown &= beyond | (abs(gather(planes.depth, nearest, shown) - point.z) < _SAME_DEPTH * point.z)
    at, across = simd.ints(y) * width + simd.ints(x), simd.fraction(x)
    light = simd.mix(
        _row_blend(backdrop.radiance, at, across, shown),
        _row_blend(backdrop.radiance, at + width, across, shown),
        simd.fraction(y),
    )
    if simd.any_lane(found & ~shown):
        # A short last step comes from a clear part, not from the side of a crevice.
        hidden = Bounce(where(shown, -1, end.instance), end.position, end.normal, simd.floats(1e6))
        light += bounced_light(backdrop.world, backdrop.cache, hidden)
    return light


@inline
def usual_light(backdrop: OpaqueView, direction: Vec3, mask: Mask) -> Floats:
    """Return how bright the light from about a direction is, if it is not that of a highlight."""
    sky = diffuse_sky(backdrop.world.sky, direction, mask).y
    return max(max(sky, mean_light(backdrop.cache)), 1e-20)


@inline
def light_along(
    backdrop: OpaqueView,
    origin: Vec3,
    direction: Vec3,
    alpha: Floats,
    end: Bounce,
    shift: Vec3,
    mask: Mask,
) -> Vec3:
    """Return the radiance along paths' last rays, each widened to a GGX lobe of `alpha`.

    That is 0 for a ray that has not been bent, which sees no lamps, as the camera sees none.
    """
    world, light = backdrop.world, _surface_light(backdrop, end, shift)
    escaped = mask & (end.instance < 0)
    if simd.any_lane(escaped):
        light = where(escaped, glossy_sky(world.sky, direction, simd.sqrt(alpha), escaped), light)
    for index in range(len(world.lamps)):
        lamp = world.lamps[index]
        towards = simd.broadcast(lamp["centre"]) - origin
        reached = escaped | (end.distance * end.distance > dot(towards, towards))
        reached &= alpha > 0.0
        if simd.any_lane(reached):
            basis, head_on = basis_around(direction), vec3(0.0, 0.0, 1.0)
            share = lamp_response(lamp, origin, basis, head_on, alpha)[1]
            light += where(reached, simd.broadcast(lamp["radiance"]) * share, 0.0)
    return light
