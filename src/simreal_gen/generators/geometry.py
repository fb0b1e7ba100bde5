"""A scene's triangles, ready for rays. Each mesh's tree is built once and instanced."""

from functools import partial

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.jit import inline
from simreal_gen.core.lru import ByteLru
from simreal_gen.core.simd.maths import dot, gather3, normalize
from simreal_gen.core.simd.types import Vec3, vec3, where
from simreal_gen.generators.embree import Bvh, Tracer, instanced_bvh, mesh_bvh
from simreal_gen.generators.packets import Hit
from simreal_gen.scene.mesh import Mesh
from simreal_gen.scene.scene import Scene

_MESH_TREES: ByteLru[Bvh] = ByteLru(200 * 2**20)
# Bins and furniture are drawn anew for each scene, and their trees would take thousands of scenes
# to fill the cache. So a tree that is quick to build again is kept only as long as its mesh.
_FEW_FACES = 5000


def _mesh_tree(mesh: Mesh) -> Bvh:
    owner = mesh if len(mesh.faces) < _FEW_FACES else None
    return _MESH_TREES.get(mesh.key, partial(mesh_bvh, mesh.vertices, mesh.faces), owner)


class Geometry:
    """What the label pass and `trace` cast their rays at."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self.mesh_trees = [_mesh_tree(instance.mesh) for instance in scene.instances]
        # float64 (N, 4, 4) each
        self.world_from_mesh = np.reshape([i.world_from_mesh for i in scene.instances], (-1, 4, 4))
        self.mesh_from_world = np.linalg.inv(self.world_from_mesh)
        # float32 (N, 3, 3): takes a mesh's normals to the world, whatever its scale.
        inverse_transposed = self.mesh_from_world[:, :3, :3].transpose(0, 2, 1)
        self.normal_matrices = np.ascontiguousarray(inverse_transposed, np.float32)
        placements = np.ascontiguousarray(self.world_from_mesh[:, :3], np.float32)
        self._tree = instanced_bvh(self.mesh_trees, placements)
        self.tracer = self._tree.tracer()

    def tracer_of_width(self, width: int) -> Tracer:
        return self._tree.tracer(width)


@inline
def facing_normal(normal_matrices: Array, hit: Hit, direction: Vec3) -> Vec3:
    """The unit world normal of the triangles hit, on the side that the rays came from."""
    found, at = hit.instance >= 0, hit.instance * 9
    # Embree's normal is as long as the triangle is large, so its square could underflow.
    local = where(found, hit.normal * 1e6, 0.0)
    normal = vec3(
        dot(gather3(normal_matrices, at, 1, found), local),
        dot(gather3(normal_matrices, at + 3, 1, found), local),
        dot(gather3(normal_matrices, at + 6, 1, found), local),
    )
    return normalize(where(dot(normal, direction) > 0.0, -normal, normal))
