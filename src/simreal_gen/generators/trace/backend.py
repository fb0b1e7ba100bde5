"""The `trace` back end, which runs this package's passes in order."""

from dataclasses import replace

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.config.draw import Draw
from simreal_gen.core.kernels.device import Device
from simreal_gen.generators.backend import BuiltinBackend
from simreal_gen.generators.pieces import has_clear
from simreal_gen.generators.rays.geometry import Geometry
from simreal_gen.generators.rays.hits import Hits, cast_view, kernel_camera_of
from simreal_gen.generators.rays.motion import at_pose
from simreal_gen.generators.trace.denoise import LAMP_LIGHT, SCRATCH_SHAPE, denoise
from simreal_gen.generators.trace.edges import Sampler, filter_pixels, smooth_edges
from simreal_gen.generators.trace.ggx import albedo_table
from simreal_gen.generators.trace.glass.layer import ClearLayer
from simreal_gen.generators.trace.lamps import lamp_table
from simreal_gen.generators.trace.light_cache import World
from simreal_gen.generators.trace.probes import cast_probes, empty_probes
from simreal_gen.generators.trace.radiosity import build_light_cache
from simreal_gen.generators.trace.shade import Shader, shade
from simreal_gen.generators.trace.sky import make_sky
from simreal_gen.generators.trace.surface import SURFACE_PLANES, evaluate_surfaces
from simreal_gen.generators.trace.tables import InstanceTable
from simreal_gen.scene.frame import Labels
from simreal_gen.scene.light import AreaLight
from simreal_gen.scene.scene import Scene


class _Lighting:
    """All that a scene's views share."""

    def __init__(self, geometry: Geometry, samples: int) -> None:
        scene, device = geometry.scene, geometry.device
        self.geometry = geometry
        self.instances = InstanceTable(geometry)
        self.rows = device.upload(self.instances.rows)
        self.world = World(
            geometry.tracer,
            geometry.normal_matrices,
            device.upload(self.instances.reflectance),
            device.upload(self.instances.metal_roughness),
            device.upload(lamp_table(scene.lamps)),
            make_sky(scene.environment, device),
            int(scene.seed) % 2**30,
        )
        cameras = [kernel_camera_of(camera) for camera in scene.cameras]
        self.cache = build_light_cache(device, self.world, cameras, samples)


class _Buffers:
    """Working arrays that are reused from view to view.

    They need no clearing: each view writes all that it reads, but for the empty margins.
    """

    def __init__(self, device: Device, shape: tuple[int, ...], lamps: int) -> None:
        self.made_for = device, shape, lamps
        self.surfaces = device.empty((SURFACE_PLANES, *shape), np.int32)
        self.probes = empty_probes(device, shape, lamps)
        size = self.probes.guides.shape[1:]
        self.scratch = device.zeros((*SCRATCH_SHAPE, *size), np.float32)
        self.light = device.zeros((LAMP_LIGHT + lamps, *size), np.float32)


class TraceBackend(BuiltinBackend):
    """Our own ray tracer. `render.samples` counts the rays of each kind for every 2 x 2 pixels."""

    rolling_shutter = True
    can_use_gpu = False
    timeout_factor = 1
    always_installed = True

    _hits: Hits | None = None
    _lighting: _Lighting | None = None
    _buffers: _Buffers | None = None
    _clear: ClearLayer | None = None

    def warm_up(self, scene: Scene) -> None:
        lit = replace(scene, lamps=(AreaLight(np.eye(4), (1, 1), (1, 1, 1)),))
        self._shade(0, cast_view(Geometry(lit, self.config.open_device()), scene.cameras[0]))

    def load(self, scene: Scene, draw: Draw) -> None:
        # The first view's hits bring the geometry that lighting needs.
        self._lighting = self._clear = None

    def receive_hits(self, hits: Hits) -> None:
        self._hits = hits

    def render(self, scene: Scene, view: int, labels: Labels, draw: Draw) -> Array:
        hits, self._hits = self._hits, None
        assert hits is not None, "call receive_hits first"
        draw_view = self._shade_clear if any(map(has_clear, scene.instances)) else self._shade
        return draw_view(view, at_pose(hits) if hits.skewed else hits)

    def close(self) -> None:
        self._hits = self._lighting = self._buffers = self._clear = None

    def _shade_clear(self, view: int, hits: Hits) -> Array:
        if self._clear is None or self._clear.whole is not hits.geometry:
            self._clear = ClearLayer(hits.geometry)
        behind = self._clear.behind(hits)
        image, lighting = self._shade(view, behind), self._lighting
        assert lighting is not None
        samples = self.config.samples or 1
        return self._clear.draw(lighting.world, lighting.cache, hits, behind, image, samples)

    def _shade(self, view: int, hits: Hits) -> Array:
        samples = self.config.samples or 1
        camera, planes = hits.kernel_camera, hits.planes
        device = hits.geometry.device
        if self._lighting is None or self._lighting.geometry is not hits.geometry:
            self._lighting = _Lighting(hits.geometry, samples)
        # Scenes with the usual few lamps share their buffers.
        needed = device, planes.ids.shape, max(len(hits.geometry.scene.lamps), 3)
        if self._buffers is None or self._buffers.made_for != needed:
            self._buffers = _Buffers(*needed)
        lighting, buffers = self._lighting, self._buffers
        world, surfaces = lighting.world, buffers.surfaces
        probes = buffers.probes._replace(shadows=buffers.probes.shadows[: 2 * len(world.lamps)])
        radiance = device.empty((3, *planes.ids.shape), np.float32)

        words = lighting.instances.words
        device.launch(evaluate_surfaces, lighting.rows, words, camera, planes, surfaces)
        device.launch(cast_probes, world, lighting.cache, camera, planes, surfaces, samples, probes)
        denoise(device, probes, buffers.scratch, buffers.light)
        shader = Shader(world, albedo_table(device), camera, probes.guides, buffers.light)
        device.launch(shade, shader, planes, surfaces, radiance)
        sampler = Sampler(shader, lighting.rows, words, planes, hits.skewed)
        smooth_edges(device, sampler, lighting.cache, samples, radiance)
        return filter_pixels(device, camera, radiance)
