"""The shading pass: radiance at each pixel's centre, or along any other ray from the camera."""

from typing import Any, NamedTuple

from numba.extending import overload

from simreal_gen.core.arrays import Array
from simreal_gen.core.kernels import simd
from simreal_gen.core.kernels.jit import device_kernel, inline
from simreal_gen.core.kernels.simd import LANES, Floats, Mask, Vec3, dot, load, vec3, where
from simreal_gen.generators.rays.hits import HitPlanes, KernelCamera, stored_rays
from simreal_gen.generators.trace.denoise import DIFFUSE_LIGHT, GLOSSY_LIGHT, LAMP_LIGHT
from simreal_gen.generators.trace.ggx import directional_albedo, lobe_axis
from simreal_gen.generators.trace.lamps import basis_around, lamp_response, to_local
from simreal_gen.generators.trace.light_cache import World
from simreal_gen.generators.trace.probes import (
    FACE_NORMAL,
    MARGIN,
    MAX_RADIANCE,
    POSITION,
    SHADING_NORMAL,
    probe_spacing,
)
from simreal_gen.generators.trace.sky import background, diffuse_sky, glossy_sky
from simreal_gen.generators.trace.surface import (
    COLOR,
    FINISH,
    NORMAL,
    SurfaceSample,
    unpack_surface,
)
from simreal_gen.generators.trace.tables import METAL


class Shader(NamedTuple):
    """All that it takes to shade a point that a view shows."""

    world: World
    albedo_table: Array
    camera: KernelCamera
    guides: Array  # of the probes
    light: Array  # the planes that `denoise` made of them


class Place(NamedTuple):
    """Where 16 points lie among the probes."""

    # The probe above and left of each, as an index into a plane. One number stands for 16 pixels
    # of a row, from that probe on.
    at: Any
    down: Floats  # from it to the next, 0 to 1
    right: Floats


class _Blend(NamedTuple):
    """Weights of the four probes around a `Place`."""

    at: Any
    top_left: Floats
    top_right: Floats
    bottom_left: Floats
    bottom_right: Floats


class _Reflectance(NamedTuple):
    diffuse: Vec3
    head_on: Vec3  # Fresnel's two ends, with the light of later bounces between facets
    grazing: Vec3
    glossy: Vec3  # over all directions


def _read(planes: Array, plane: int, at: Any) -> Floats:
    """Read the probes at a `Place.at`."""
    raise TypeError("_read exists only in kernels")


@overload(_read, jit_options={"forceinline": True, "_nrt": False}, strict=False)
def _choose_reader(planes: Any, plane: Any, at: Any) -> Any:
    if at == simd.INTS:
        return lambda planes, plane, at: simd.gather(planes[plane], at, simd.everywhere())
    return lambda planes, plane, at: simd.load_doubled(planes, (plane, 0, at))


@inline
def _read3(planes: Array, plane: int, at: Any) -> Vec3:
    return vec3(
        _read(planes, plane, at), _read(planes, plane + 1, at), _read(planes, plane + 2, at)
    )


@inline
def _likeness(guides: Array, at: Any, position: Vec3, face: Vec3, per_spacing: Floats) -> Floats:
    offset = (_read3(guides, POSITION, at) - position) * per_spacing
    normal = _read3(guides, FACE_NORMAL, at)
    # Two points of a round surface lie level with the mean of their normals.
    in_plane = max(1.0 - abs(dot(offset, face + normal)) * 0.51, 0.0)
    aligned = max(1.0 - (1.0 - dot(normal, face)) * 1.5, 0.0)
    # A sliver that no probe lies on takes the probes nearest in space.
    nearness = dot(normal, normal) / (1.0 + dot(offset, offset))
    return in_plane * aligned * aligned + 0.01 * nearness


@inline
def _normalized(at: Any, a: Floats, b: Floats, c: Floats, d: Floats) -> _Blend:
    # With no probe at all, as for a wire against the sky, take the top-left one's open sky.
    a += 1e-20
    scale = 1.0 / (a + b + c + d)
    return _Blend(at, a * scale, b * scale, c * scale, d * scale)


@inline
def _blend_at(guides: Array, place: Place, position: Vec3, face: Vec3, spacing: Floats) -> _Blend:
    at, below, scale = place.at, place.at + guides.shape[2], 1.0 / spacing
    # Every probe keeps some weight, in case the nearest lies on another surface.
    down, right = simd.mix(place.down, 0.5, 0.06), simd.mix(place.right, 0.5, 0.06)
    return _normalized(
        at,
        _likeness(guides, at, position, face, scale) * (1.0 - right) * (1.0 - down),
        _likeness(guides, at + 1, position, face, scale) * right * (1.0 - down),
        _likeness(guides, below, position, face, scale) * (1.0 - right) * down,
        _likeness(guides, below + 1, position, face, scale) * right * down,
    )


@inline
def _mirrors_alike(guides: Array, at: Any, normal: Vec3, tightness: Floats) -> Floats:
    turn = _read3(guides, SHADING_NORMAL, at) - normal
    return 1.0 / (1.0 + dot(turn, turn) * tightness)


@inline
def _glossy_blend(guides: Array, blend: _Blend, surface: SurfaceSample) -> _Blend:
    """On metal, prefer the probes that reflect the same way."""
    metal = surface.metallic >= METAL
    if not simd.any_lane(metal):
        return blend
    at, below, normal = blend.at, blend.at + guides.shape[2], surface.normal
    tightness = where(metal, 5.1 / (surface.roughness * surface.roughness), 0.0)
    return _normalized(
        at,
        blend.top_left * _mirrors_alike(guides, at, normal, tightness),
        blend.top_right * _mirrors_alike(guides, at + 1, normal, tightness),
        blend.bottom_left * _mirrors_alike(guides, below, normal, tightness),
        blend.bottom_right * _mirrors_alike(guides, below + 1, normal, tightness),
    )


@inline
def _blended(planes: Array, plane: int, blend: _Blend) -> Floats:
    below = blend.at + planes.shape[2]
    return (
        _read(planes, plane, blend.at) * blend.top_left
        + _read(planes, plane, blend.at + 1) * blend.top_right
        + _read(planes, plane, below) * blend.bottom_left
        + _read(planes, plane, below + 1) * blend.bottom_right
    )


@inline
def _lobe_light(light: Array, lobe: int, sky: Vec3, blend: _Blend) -> Vec3:
    return sky * _blended(light, lobe, blend) + vec3(
        _blended(light, lobe + 1, blend),
        _blended(light, lobe + 2, blend),
        _blended(light, lobe + 3, blend),
    )


@inline
def _reflectance(albedo_table: Array, surface: SurfaceSample, cosine: Floats) -> _Reflectance:
    whole, grazing_part = directional_albedo(albedo_table, cosine, surface.roughness)
    coat_head_on = 0.08 * surface.specular
    coat_grazing = min(coat_head_on * 25.0, 1.0)
    head_on = simd.mix(simd.grey(coat_head_on), surface.color, surface.metallic)
    grazing = simd.grey(simd.mix(coat_grazing, 1.0, surface.metallic))
    # Light that one bounce loses between facets comes out after more (Turquin 2019).
    regained = 1.0 + simd.mix(head_on, grazing, 1 / 21) * ((1.0 - whole) / whole)
    head_on, grazing = head_on * regained, grazing * regained
    coat = coat_head_on * (whole - grazing_part) + coat_grazing * grazing_part
    diffuse = surface.color * ((1.0 - surface.metallic) * (1.0 - coat))
    glossy = head_on * (whole - grazing_part) + grazing * grazing_part
    return _Reflectance(diffuse, head_on, grazing, glossy)


@inline
def _reflected(
    shader: Shader,
    blend: _Blend,
    surface: SurfaceSample,
    position: Vec3,
    outgoing: Vec3,
    mask: Mask,
) -> Vec3:
    world, normal, alpha = shader.world, surface.normal, surface.roughness * surface.roughness
    basis = basis_around(normal)
    local = to_local(basis, outgoing)
    local = vec3(local.x, local.y, max(local.z, 0.01))
    reflects = _reflectance(shader.albedo_table, surface, local.z)

    sky = glossy_sky(world.sky, lobe_axis(normal, outgoing, alpha), surface.roughness, mask)
    mirroring = _glossy_blend(shader.guides, blend, surface)
    light = reflects.glossy * _lobe_light(shader.light, GLOSSY_LIGHT, sky, mirroring)
    if simd.any_lane(mask & (surface.metallic < 1.0)):
        sky = diffuse_sky(world.sky, normal, mask)
        light += reflects.diffuse * _lobe_light(shader.light, DIFFUSE_LIGHT, sky, blend)

    for index in range(len(world.lamps)):
        lamp, reached = world.lamps[index], _blended(shader.light, LAMP_LIGHT + index, blend)
        if simd.any_lane(mask & (reached > 0.0)):
            spread, mirrored, fresnel = lamp_response(lamp, position, basis, local, alpha)
            highlight = simd.mix(reflects.head_on, reflects.grazing, fresnel) * mirrored
            light += (
                (reflects.diffuse * spread + highlight) * simd.broadcast(lamp["radiance"]) * reached
            )
    return light


@inline
def radiance_along(
    shader: Shader, place: Place, ray: Vec3, depth: Floats, face: Vec3, surface: SurfaceSample
) -> Vec3:
    """Return the radiance along rays, given what they met. `ray` and `face` are camera-frame."""
    pose = shader.camera.world_from_camera
    direction = simd.normalize(simd.rotate(pose, ray))
    found, light = depth > 0.0, simd.grey(0.0)
    if simd.any_lane(found):
        position, spacing = simd.transform(pose, ray * depth), probe_spacing(shader.camera, depth)
        blend = _blend_at(shader.guides, place, position, simd.rotate(pose, face), spacing)
        light = _reflected(shader, blend, surface, position, -direction, found)
    if simd.any_lane(~found):
        light = where(found, light, background(shader.world.sky, direction, ~found))
    return simd.clamp(light, 0.0, MAX_RADIANCE)


@inline
def place_of(shader: Shader, row: Floats, column: Floats) -> Place:
    """Find any points of the image among the probes."""
    row, column = row * 0.5 + MARGIN, column * 0.5 + MARGIN
    at = simd.ints(row) * shader.guides.shape[2] + simd.ints(column)
    return Place(at, simd.fraction(row), simd.fraction(column))


@device_kernel
def shade(shader: Shader, planes: HitPlanes, surfaces: Array, out: Array) -> None:
    """Compute each pixel's radiance into float32 (3, H, W)."""
    for y, x in simd.grid(out.shape[1], out.shape[2], 1, LANES):
        at = (y // 2 + MARGIN) * shader.guides.shape[2] + x // 2 + MARGIN
        place = Place(at, simd.floats(y & 1) * 0.5, (simd.lane_index() & 1) * 0.5)
        surface = unpack_surface(
            load(surfaces, (NORMAL, y, x)),
            load(surfaces, (COLOR, y, x)),
            load(surfaces, (FINISH, y, x)),
        )
        ray, face = stored_rays(planes, y, x), simd.load3(planes.normals, 0, y, x)
        light = radiance_along(shader, place, ray, load(planes.depth, (y, x)), face, surface)
        simd.store3(out, 0, y, x, light)
