"""The passes of `trace`, in order."""

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.simd.memory import aligned_empty, aligned_zeros
from simreal_gen.generators.geometry import Geometry
from simreal_gen.generators.hits import Hits, make_eye
from simreal_gen.generators.renderer import RenderConfig
from simreal_gen.generators.trace.denoise import denoise
from simreal_gen.generators.trace.edges import filter_pixels, smooth_edges
from simreal_gen.generators.trace.ggx import albedo_table
from simreal_gen.generators.trace.lamps import lamp_table
from simreal_gen.generators.trace.light_cache import World, build_light_cache
from simreal_gen.generators.trace.probes import LOBE_PLANES, cast_probes, empty_probes
from simreal_gen.generators.trace.shade import shade
from simreal_gen.generators.trace.sky import make_sky
from simreal_gen.generators.trace.surface import SURFACE_PLANES, evaluate_surfaces
from simreal_gen.generators.trace.tables import InstanceTable
from simreal_gen.scene.light import MAX_LAMPS
from simreal_gen.scene.scene import Scene


class _Lighting:
    """All that a scene's views share."""

    def __init__(self, geometry: Geometry, samples: int) -> None:
        scene = geometry.scene
        self.geometry = geometry
        self.instances = InstanceTable(geometry)
        self.world = World(
            geometry.tracer,
            geometry.normal_matrices,
            self.instances.reflectance,
            self.instances.metal_roughness,
            lamp_table(scene.lamps),
            make_sky(scene.environment),
            int(scene.seed) % 2**30,
        )
        eyes = [make_eye(camera) for camera in scene.cameras]
        self.cache = build_light_cache(self.world, eyes, samples)


class _Buffers:
    """Kept from view to view. Each view writes all that it reads but the empty margins."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self.surfaces = aligned_empty((SURFACE_PLANES, *shape), np.int32)
        self.probes = empty_probes(shape, MAX_LAMPS)
        planes = max(LOBE_PLANES, 2 * MAX_LAMPS)
        self.scratch = aligned_zeros((planes, *self.probes.guides.shape[1:]), np.float32)


class TraceRenderer:
    """`samples` is the number of rays of each kind for every 2 x 2 pixels."""

    def __init__(self, samples: int) -> None:
        self._samples = samples
        self._lighting: _Lighting | None = None
        self._buffers: _Buffers | None = None

    def load(self, scene: Scene) -> None:
        # The first view's hits bring the geometry that lighting needs.
        self._lighting = None

    def render(self, view: int, hits: Hits) -> Array:
        eye, planes = hits.eye, hits.planes
        if self._lighting is None or self._lighting.geometry is not hits.geometry:
            self._lighting = _Lighting(hits.geometry, self._samples)
        if self._buffers is None or self._buffers.shape != planes.ids.shape:
            self._buffers = _Buffers(planes.ids.shape)
        lighting, buffers = self._lighting, self._buffers
        world, surfaces = lighting.world, buffers.surfaces
        probes = buffers.probes._replace(shadows=buffers.probes.shadows[: 2 * len(world.lamps)])
        radiance = aligned_empty((3, *planes.ids.shape), np.float32)

        evaluate_surfaces(lighting.instances.rows, eye, planes, surfaces)
        turn = world.seed % 4096 + 61 * view
        cast_probes(world, lighting.cache, eye, planes, surfaces, turn, self._samples, probes)
        denoise(probes, float(world.sky.gain[1]), buffers.scratch)
        shade(world, albedo_table(), eye, planes, surfaces, probes, radiance)
        smooth_edges(world, eye, planes, hits.skewed, radiance)
        return filter_pixels(hits.crop(radiance))

    def close(self) -> None:
        self._lighting = self._buffers = None


def check_installed(config: RenderConfig) -> None:
    """`trace` comes with the package."""


def open_renderer(config: RenderConfig) -> TraceRenderer:
    return TraceRenderer(config.samples or 1)
