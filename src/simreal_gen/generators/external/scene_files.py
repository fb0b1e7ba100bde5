"""Hands a scene to a child: meshes and poses in other renderers' form, and a cache of files."""

import hashlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.scene.camera import Camera
from simreal_gen.scene.material import box_uv
from simreal_gen.scene.scene import Instance

NEAR_M = 1e-4
FAR_M = 1e4

BUDGET_BYTES = 256 * 2**20


def shape_key(instance: Instance) -> str:
    """The cache key of an instance's mesh at its scale."""
    return f"shape {instance.mesh.key} {[float(factor) for factor in instance.scale]}"


def shape_arrays(instance: Instance) -> dict[str, Array]:
    """The mesh with the instance's scale baked in, so that a scale cannot skew a normal map."""
    mesh, scale = instance.mesh, np.asarray(instance.scale, np.float32)
    vertices = (mesh.vertices * scale).astype(np.float32)
    arrays = {
        "vertices": vertices,
        "faces": mesh.faces.astype(np.int32),
        "box_uv": box_uv(vertices[mesh.faces]).reshape(-1, 2),  # per corner, metres
    }
    if mesh.normals is not None:
        normals = mesh.normals / scale
        arrays["normals"] = normals / np.linalg.norm(normals, axis=1, keepdims=True)
    if mesh.colors is not None:
        arrays["colors"] = mesh.colors
    if mesh.uv is not None:
        arrays["uv"] = mesh.uv[mesh.faces].reshape(-1, 2)  # per corner
    return arrays


def world_from_opengl_camera(camera: Camera) -> Array:
    """The pose of a camera that looks along -Z with +Y up, as Blender's and USD's do."""
    return camera.world_from_camera * (1.0, -1.0, -1.0, 1.0)


class FileCache:
    """An LRU cache of files in a child's folder. Those of the current scene always stay."""

    def __init__(self, folder: Path, budget_bytes: int = BUDGET_BYTES) -> None:
        self.folder = folder
        self._budget_bytes = budget_bytes
        self._sizes: dict[str, int] = {}  # the least recently used first
        self._in_use: set[str] = set()

    def put(self, key: str, suffix: str, write: Callable[[Path], object]) -> str:
        """Return the name of a key's file. `write` runs only if the file is not there yet."""
        name = hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()[:32] + suffix
        if self._sizes.pop(name, None) is None:
            write(self.folder / name)
        self._sizes[name] = (self.folder / name).stat().st_size
        self._in_use.add(name)
        return name

    def end_scene(self) -> list[str]:
        """Delete what is over the budget, and return the names for the child to forget."""
        excess = sum(self._sizes.values()) - self._budget_bytes
        dropped = []
        for name in [name for name in self._sizes if name not in self._in_use]:
            if excess <= 0:
                break
            excess -= self._sizes.pop(name)
            (self.folder / name).unlink()
            dropped.append(name)
        self._in_use = set()
        return dropped
