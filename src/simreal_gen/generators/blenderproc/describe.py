"""A scene as JSON and files of arrays, for the Blender child."""

from typing import Any

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.generators.external.shapes import shape_arrays, shape_key
from simreal_gen.generators.external.shelf import Shelf
from simreal_gen.scene.material import DIRT_ROUGHNESS, SCRATCH_COLOR, SCRATCH_ROUGHNESS
from simreal_gen.scene.mesh import Texture
from simreal_gen.scene.scene import Instance, Scene

_MATERIAL_NUMBERS = (
    "color",
    "roughness",
    "metallic",
    "specular",
    "tile_m",
    "bump",
    "wear_tile_m",
    "dirt",
    "dirt_color",
    "scratches",
    "uv_offset",
)


def describe_scene(scene: Scene, shelf: Shelf) -> dict[str, Any]:
    """The arguments of the child's `load`."""
    environment, panorama = scene.environment, scene.environment.panorama
    return {
        "instances": [_instance(instance, shelf) for instance in scene.instances],
        "lamps": [
            {
                "pose": _plain(lamp.world_from_light),
                "size_m": _plain(lamp.size_m),
                "radiance": _plain(lamp.radiance),
            }
            for lamp in scene.lamps
        ],
        "environment": {
            "panorama": panorama and _image(f"panorama {panorama.key}", panorama.radiance, shelf),
            "gain": _plain(environment.gain),
            "rotation_rad": _plain(environment.rotation_rad),
        },
        "forget": shelf.end_scene(),
    }


def _instance(instance: Instance, shelf: Shelf) -> dict[str, Any]:
    def write(path: Any) -> None:
        arrays: dict[str, Any] = shape_arrays(instance)
        np.savez(path, **arrays)

    return {
        "shape": shelf.put(shape_key(instance), ".npz", write),
        "pose": _plain(instance.world_from_model),
        "obj_id": int(instance.obj_id),
        "material": _material(instance, shelf),
    }


def _material(instance: Instance, shelf: Shelf) -> dict[str, Any]:
    material, mesh, surface = instance.material, instance.mesh, instance.material.surface
    is_worn = material.dirt > 0 or material.scratches > 0

    def image(texture: Texture | None, space: str) -> str | None:
        return _image(f"{space} {texture.key}", texture.pixels, shelf) if texture else None

    return {
        **{name: _plain(getattr(material, name)) for name in _MATERIAL_NUMBERS},
        "vertex_colors": bool(material.mesh_color) and mesh.colors is not None,
        "mesh_map": image(mesh.texture if material.mesh_color else None, "srgb"),
        "color_map": image(surface.color if surface else None, "srgb"),
        "roughness_map": image(surface.roughness if surface else None, "linear"),
        "normal_map": image(surface.normal if surface else None, "linear"),
        "wear_map": image(material.wear if is_worn else None, "linear"),
        "dirt_roughness": DIRT_ROUGHNESS,
        "scratch_color": SCRATCH_COLOR,
        "scratch_roughness": SCRATCH_ROUGHNESS,
    }


def _image(key: str, pixels: Array, shelf: Shelf) -> str:
    return shelf.put(key, ".npy", lambda path: np.save(path, pixels))


def _plain(numbers: Any) -> Any:
    return np.asarray(numbers, np.float64).tolist()
