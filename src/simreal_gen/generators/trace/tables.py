"""A scene's meshes and materials, as the tables that kernels read."""

from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.kernels.device import Arena, Device, Span
from simreal_gen.core.kernels.jit import kernel
from simreal_gen.core.storage.cache import ByteLru
from simreal_gen.generators.rays.geometry import Geometry
from simreal_gen.generators.trace.textures import MAP, MipMap, MipMaps
from simreal_gen.scene.material import SCRATCH_COLOR
from simreal_gen.scene.mesh import Mesh
from simreal_gen.scene.scene import Instance

METAL = 0.5  # from this `metallic` on, a surface gets the rays of a metal

# A triangle's record is one cache line of 16 words, with a value for each corner from:
NORMALS = 0  # packed, as 0.5 + n / 2
COLORS = 3  # packed square roots
US, VS = 6, 9  # float32
UV_PER_METRE = 12  # float32, one value
CURVATURE = 13  # float32, one value: how fast the normal turns, per metre
RECORD_WORDS = 16

_RGB, _FLOAT = (np.float32, 3), np.float32
INSTANCE = np.dtype(
    [
        ("records", np.int32),  # the offset of its triangles' records
        ("mesh_texture", MAP),
        ("color_map", MAP),
        ("normal_map", MAP),
        ("wear_map", MAP),
        ("model_from_world", np.float32, (3, 4)),  # rigid: the scaled model frame of `box_uv`
        ("world_from_model", np.float32, (3, 4)),
        ("normal_matrix", np.float32, (3, 3)),
        ("color", *_RGB),
        ("dirt_color", *_RGB),
        ("uv_offset", np.float32, 2),
        *((name, _FLOAT) for name in ("roughness", "metallic", "specular", "bump", "size")),
        *((name, _FLOAT) for name in ("tile_m", "wear_tile_m", "dirt", "scratches")),
        ("patch", np.int32),  # the number of its patch's row, from 1; 0 if it has none
        ("half_size_m", np.float32, 3),  # in a patch's row, as is `facing`
        ("facing", np.float32, 2),
        ("smooth", np.bool_),
        ("vertex_colors", np.bool_),
    ],
    align=True,
)


@dataclass(frozen=True)
class _Records:
    span: Span  # of int32 (F, RECORD_WORDS)
    mean_color: Array  # (3,), by area, with the texture

    @property
    def nbytes(self) -> int:
        return self.span.nbytes


class _Store:
    """What a device keeps from scene to scene, all in one arena."""

    def __init__(self, device: Device) -> None:
        self.arena = Arena(device)
        self.mip_maps = MipMaps(self.arena)
        self.records: ByteLru[_Records] = device.cache(100 * 2**20)


_store_on = cache(_Store)


class InstanceTable:
    """One INSTANCE row and one mean reflectance per instance, and then one per patch.

    They are made on the host. The rows' offsets lead into `words`, which lies on the device.
    """

    def __init__(self, geometry: Geometry) -> None:
        self._store = _store_on(geometry.device)
        instances = list(geometry.scene.instances)
        patches = {i: patch for i, each in enumerate(instances) if (patch := each.material.patch)}
        owners = [*range(len(instances)), *patches]
        for index, patch in patches.items():
            pose = instances[index].world_from_model @ patch.model_from_patch
            instances += [replace(instances[index], world_from_model=pose, material=patch.material)]
        self.rows = np.zeros(len(instances), INSTANCE)
        # float32 (N, 3): the share of light that an instance passes on in a bounce.
        self.reflectance = np.zeros((len(instances), 3), np.float32)
        # float32 (N,): the mean roughness of metals; 0 for the rest.
        self.metal_roughness = np.zeros(len(instances), np.float32)
        self._held: list[object] = []  # what the rows refer to must outlive the caches
        poses = np.reshape([instance.world_from_model for instance in instances], (-1, 4, 4))
        self.rows["world_from_model"] = poses[:, :3]
        self.rows["model_from_world"] = np.linalg.inv(poses)[:, :3]
        self.rows["normal_matrix"] = geometry.mesh_from_world[owners, :3, :3].transpose(0, 2, 1)
        for number, (index, patch) in enumerate(patches.items(), len(owners) - len(patches)):
            self.rows["patch"][index] = number + 1
            self.rows[["half_size_m", "facing"]][number] = patch.half_size_m, patch.facing
        for index, instance in enumerate(instances):
            self._fill(index, instance)
        self.words = self._store.arena.words

    def _link(self, row: np.void, field: str, mip_map: MipMap) -> Array:
        self._held.append(mip_map)
        row[field] = mip_map.span.offset, mip_map.levels
        return mip_map.mean

    def _fill(self, index: int, instance: Instance) -> None:
        row, mesh, material = self.rows[index], instance.mesh, instance.material
        store, maps = self._store, self._store.mip_maps
        for name in (
            *("color", "dirt_color", "uv_offset", "roughness", "metallic", "specular", "bump"),
            *("tile_m", "wear_tile_m", "dirt", "scratches"),
        ):
            row[name] = getattr(material, name)
        row["size"] = abs(instance.scale[0] * instance.scale[1] * instance.scale[2]) ** (1 / 3)
        row["smooth"] = mesh.normals is not None
        color, roughness = np.array(material.color, float), material.roughness
        if mesh.normals is not None or mesh.has_color:
            records = store.records.get(mesh.key, partial(_make_records, store, mesh))
            self._held.append(records)
            row["records"] = records.span.offset
            if material.mesh_color:
                color = color * records.mean_color
                row["vertex_colors"] = mesh.colors is not None
                if mesh.texture and mesh.uv is not None:
                    self._link(row, "mesh_texture", maps.color_map(mesh.texture))
        if surface := material.surface:
            mean = self._link(row, "color_map", maps.color_map(surface.color, surface.roughness))
            color, roughness = color * mean[:3], roughness * mean[3]
            if surface.normal and material.bump:
                self._link(row, "normal_map", maps.data_map(surface.normal))
        color = np.minimum(color, 1)
        if material.wear and (material.dirt or material.scratches):
            dirt, scratches = self._link(row, "wear_map", maps.data_map(material.wear))[:2]
            color += (SCRATCH_COLOR - color) * min(scratches * material.scratches, 1)
            color += (material.dirt_color - color) * min(dirt * material.dirt, 1)
        # Averaged over all angles, a coat reflects more than head-on, above all a smooth one.
        coat = (0.17 - 0.11 * min(roughness, 1)) * material.specular * (1 - material.metallic)
        self.reflectance[index] = color + (1 - color) * coat
        if material.metallic >= METAL:
            self.metal_roughness[index] = min(max(roughness, 0.01), 1)


def _pack(values: Array) -> Array:
    steps = np.rint(np.clip(values, 0, 1) * 1022).astype(np.int32)
    return steps[:, 0] | (steps[:, 1] << 10) | (steps[:, 2] << 20)


@kernel
def _curvatures(vertices: Array, normals: Array, faces: Array, out: Array) -> None:
    """The length of the gradient of each triangle's blended normal."""
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        uu = uv = vv = nuu = nuv = nvv = 0.0
        for axis in range(3):
            u, v = vertices[b, axis] - vertices[a, axis], vertices[c, axis] - vertices[a, axis]
            nu, nv = normals[b, axis] - normals[a, axis], normals[c, axis] - normals[a, axis]
            uu, uv, vv = uu + u * u, uv + u * v, vv + v * v
            nuu, nuv, nvv = nuu + nu * nu, nuv + nu * nv, nvv + nv * nv
        squared = (nuu * vv - 2 * nuv * uv + nvv * uu) / max(uu * vv - uv * uv, 1e-40)
        out[face] = np.sqrt(min(max(squared, 0.0), 1e16))


def _make_records(store: _Store, mesh: Mesh) -> _Records:
    words = np.zeros((len(mesh.faces), RECORD_WORDS), np.int32)
    if mesh.normals is not None:
        normals = np.nan_to_num(mesh.normals)
        words[:, NORMALS : NORMALS + 3] = _pack(normals / 2 + 0.5)[mesh.faces]
        curvatures = words.view(np.float32)[:, CURVATURE]
        _curvatures(
            np.array(mesh.vertices, np.float32),
            np.array(normals, np.float32),
            np.array(mesh.faces, np.int32),
            curvatures,
        )
    if not mesh.has_color:
        return _Records(store.arena.store(words), np.ones(3))
    a, b, c = mesh.vertices[mesh.faces.T].astype(np.float64)
    areas = np.linalg.norm(np.cross(b - a, c - a), axis=1) + 1e-30
    colors = np.ones((len(mesh.faces), 3))
    if mesh.colors is not None:
        words[:, COLORS : COLORS + 3] = _pack(np.sqrt(mesh.colors))[mesh.faces]
        colors = mesh.colors[mesh.faces].mean(axis=1)
    if mesh.texture and mesh.uv is not None:
        uv = mesh.uv[mesh.faces]
        first, second = uv[:, 1] - uv[:, 0], uv[:, 2] - uv[:, 0]
        uv_areas = np.abs(first[:, 0] * second[:, 1] - first[:, 1] * second[:, 0])
        numbers = words.view(np.float32)
        numbers[:, US : US + 3], numbers[:, VS : VS + 3] = uv[..., 0], uv[..., 1]
        numbers[:, UV_PER_METRE] = np.sqrt(uv_areas / areas)
        # An atlas has unused areas, so its own mean would be wrong.
        colors = colors * store.mip_maps.colors_at(mesh.texture, uv.mean(axis=1))
    return _Records(store.arena.store(words), np.average(colors, axis=0, weights=areas))
