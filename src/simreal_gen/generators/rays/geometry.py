"""A scene's triangles, made ready for rays: in Embree on the CPU, and in our own BVH on a GPU."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.kernels.device import CPU, Arena, Device, Span
from simreal_gen.core.storage.cache import ByteLru
from simreal_gen.generators.rays import embree
from simreal_gen.generators.rays.bvh import build_mesh_tree, build_scene_tree
from simreal_gen.generators.rays.queries import Tracer
from simreal_gen.generators.rays.raster import Rasteriser
from simreal_gen.generators.rays.traversal import BvhTracer
from simreal_gen.scene.camera import Velocity
from simreal_gen.scene.mesh import Mesh
from simreal_gen.scene.scene import Scene

_CACHE_BYTES = 200 * 2**20
# Bins and furniture are drawn anew for each scene, and their BVHs would take thousands of scenes
# to fill the cache. So a BVH that is quick to build again is kept only as long as its mesh.
_FEW_FACES = 5000


@dataclass(frozen=True, eq=False)
class _StoredBvh:
    """One of our trees in a device's memory, freed with this object. It acts as `embree.Bvh`."""

    arena: Arena
    span: Span
    root: int  # a link, from the arena's start
    cover: Any = None  # a mesh's

    @property
    def nbytes(self) -> int:
        return self.span.nbytes

    def tracer(self) -> BvhTracer:
        return BvhTracer(self.root, self.arena.words.view(np.float32))


class _BvhBuilder:
    """Builds our trees into one buffer on a device, with the functions that `embree` has."""

    def __init__(self, device: Device) -> None:
        self._arena = Arena(device)

    def mesh_bvh(self, vertices: Array, faces: Array) -> _StoredBvh:
        return self._store(*build_mesh_tree(vertices, faces))

    def instanced_bvh(
        self, meshes: Sequence[_StoredBvh], world_from_mesh: Array, members: Array
    ) -> _StoredBvh:
        covers, roots = [meshes[i].cover for i in members], [meshes[i].root for i in members]
        return self._store(*build_scene_tree(covers, roots, world_from_mesh[members], members))

    def _store(self, words: Array, root: int, cover: Array | None = None) -> _StoredBvh:
        span = self._arena.store(words)
        return _StoredBvh(self._arena, span, root and root + span.offset, cover)


@cache
def _builder_and_cache(device: Device, own_bvh: bool) -> tuple[Any, ByteLru[Any]]:
    return _BvhBuilder(device) if own_bvh else embree, device.cache(_CACHE_BYTES)


class Geometry:
    """A scene's triangles, ready for rays on a device. Each mesh's BVH is built once and instanced.

    Its tracers hold as long as it does. `own_bvh` makes the CPU do without Embree, as a GPU does.
    """

    def __init__(self, scene: Scene, device: Device = CPU, own_bvh: bool = False) -> None:
        self.scene, self.device = scene, device
        self._builder, self._cache = _builder_and_cache(device, own_bvh or device.is_gpu)
        self.mesh_bvhs = [self._mesh_bvh(instance.mesh) for instance in scene.instances]
        self.mesh_roots = np.array([bvh.root for bvh in self.mesh_bvhs], np.int64)
        # float64 (N, 4, 4) each
        self.world_from_mesh = np.reshape([i.world_from_mesh for i in scene.instances], (-1, 4, 4))
        self.mesh_from_world = np.linalg.inv(self.world_from_mesh)
        # float32 (N, 3, 3), on the device: takes a mesh's normals to the world, whatever its scale.
        inverse_transposed = self.mesh_from_world[:, :3, :3].transpose(0, 2, 1)
        self.normal_matrices = device.upload(inverse_transposed.astype(np.float32))
        self._scene_bvhs: list[Any] = []
        self.tracer = self.tracer_of(np.arange(len(scene.instances)))
        on_embree = self._builder is embree
        self.rasteriser = Rasteriser(scene.instances, self.world_from_mesh) if on_embree else None

    @cached_property
    def moving_groups(self) -> list[tuple[Velocity, Tracer]]:
        """Each velocity in the scene, and a tracer of the instances that have it."""
        groups: dict[Any, list[int]] = {}
        for index, instance in enumerate(self.scene.instances):
            groups.setdefault(tuple(instance.velocity_m_s), []).append(index)
        return [(velocity, self.tracer_of(np.array(each))) for velocity, each in groups.items()]

    def tracer_of_width(self, width: int) -> Tracer:
        """Return Embree's tracer with packets of 8 or 16 rays."""
        return self._scene_bvhs[0].tracer(width)

    def _mesh_bvh(self, mesh: Mesh) -> Any:
        build = partial(self._builder.mesh_bvh, mesh.vertices, mesh.faces)
        return self._cache.get(mesh.key, build, mesh if len(mesh.faces) < _FEW_FACES else None)

    def tracer_of(self, members: Array) -> Tracer:
        """Return a tracer of only the instances with these indices, which it keeps."""
        bvh = self._builder.instanced_bvh(self.mesh_bvhs, self.world_from_mesh, members)
        self._scene_bvhs.append(bvh)
        return bvh.tracer()
