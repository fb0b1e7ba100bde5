"""What a reflection ray brings back when it meets metal.

The light cache takes every surface for matt. That is wrong where metal mirrors metal, as in each
inner corner of a steel part, so there the ray is followed for one more bounce.
"""

from simreal_gen.core.jit import inline
from simreal_gen.core.simd.maths import broadcast, gather3, mix, tangents
from simreal_gen.core.simd.memory import gather
from simreal_gen.core.simd.types import Floats, Vec3, bits, ints, vec3, where
from simreal_gen.generators.trace.ggx import sample_reflection, schlick_weight
from simreal_gen.generators.trace.lamps import (
    Basis,
    from_local,
    lamp_response,
    shadow_ray,
    to_local,
)
from simreal_gen.generators.trace.light_cache import (
    Bounce,
    LightCache,
    World,
    bounced_light,
    mean_light,
    scatter,
)
from simreal_gen.generators.trace.sky import sky_along

_MIN_ROUGHNESS = 0.2  # a few rays cannot find anything sharper without speckle
# In units of the scene's mean light:
_FAINT = 0.01  # a fainter highlight is not worth a shadow ray
_BRIGHTEST = 10.0  # a brighter one would leave a spot


@inline
def reflected_light(
    world: World, cache: LightCache, bounce: Bounce, direction: Vec3, u: Floats, v: Floats
) -> Vec3:
    """Like `bounced_light`, for rays that came along `direction`."""
    light = bounced_light(world, cache, bounce)
    roughness = gather(world.metal_roughness, bounce.instance, bounce.instance >= 0)
    metal = roughness > 0.0
    if not bits(metal):
        return light
    roughness = max(roughness, _MIN_ROUGHNESS)
    alpha = roughness * roughness
    tangent, bitangent = tangents(bounce.normal)
    basis = Basis(tangent, bitangent, bounce.normal)
    outgoing = to_local(basis, -direction)
    outgoing = vec3(outgoing.x, outgoing.y, max(outgoing.z, 0.01))
    local = sample_reflection(outgoing, alpha, u, v)[0]
    onward = from_local(basis, vec3(local.x, local.y, abs(local.z)))
    second = scatter(world, bounce.position, onward, metal)
    sky = sky_along(world.sky, onward, ints(roughness * 7.0 + 0.5))[0]
    mirrored = where(second.instance < 0, sky, bounced_light(world, cache, second))
    for index in range(len(world.lamps)):
        lamp = world.lamps[index]
        share = lamp_response(lamp, bounce.position, basis, outgoing, alpha)[1]
        highlight = broadcast(lamp["radiance"]) * share
        worth = metal & (highlight.y > _FAINT * mean_light(cache))
        if bits(worth):
            lit = shadow_ray(world.tracer, lamp, bounce.position, bounce.normal, u, v, worth)[1]
            mirrored += where(lit, highlight, 0.0)
    mirrored = min(mirrored, _BRIGHTEST * mean_light(cache))
    color = gather3(world.reflectance, bounce.instance * 3, 1, metal)
    return where(metal, mirrored * mix(color, 1.0, 0.5 * schlick_weight(outgoing.z)), light)
