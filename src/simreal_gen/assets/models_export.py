"""Write parts as BOP models: binary PLY in millimetres, and models_info.json."""

import io
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from simreal_gen.assets.part import Part
from simreal_gen.core.arrays import Array
from simreal_gen.core.color import linear_to_bytes
from simreal_gen.core.files import write_atomically
from simreal_gen.scene.mesh import Mesh


def write_models(parts: Iterable[Part], folder: str | Path) -> None:
    """Write obj_NNNNNN.ply for each part, in the frame that poses refer to."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    infos = {}
    for part in parts:
        stem = f"obj_{part.obj_id:06d}"
        if part.mesh.texture is not None:
            png = io.BytesIO()
            Image.fromarray(part.mesh.texture.pixels).save(png, "PNG", compress_level=1)
            write_atomically(folder / f"{stem}.png", png.getvalue())
        write_atomically(folder / f"{stem}.ply", _ply(part.mesh, f"{stem}.png"))
        infos[str(part.obj_id)] = _info(part)
    write_atomically(folder / "models_info.json", json.dumps(infos, indent=2).encode() + b"\n")


def _info(part: Part) -> dict[str, Any]:
    low, high = part.mesh.bounds * 1000
    lengths = {"diameter": part.diameter_m * 1000}
    lengths |= {f"min_{axis}": value for axis, value in zip("xyz", low, strict=True)}
    lengths |= {f"size_{axis}": value for axis, value in zip("xyz", high - low, strict=True)}
    moved = {} if part.origin_mm is None else {"origin_in_file": list(part.origin_mm)}
    return {name: round(float(v), 4) for name, v in lengths.items()} | part.symmetries | moved


def _ply(mesh: Mesh, texture_name: str) -> bytes:
    columns: dict[str, Array] = {}
    groups = [
        ("x y z", mesh.vertices.astype(np.float64) * 1000),
        ("nx ny nz", mesh.normals),
        ("red green blue", None if mesh.colors is None else linear_to_bytes(mesh.colors)),
        ("texture_u texture_v", mesh.uv if mesh.texture is not None else None),
    ]
    for names, values in groups:
        if values is not None:
            stored = values if values.dtype == np.uint8 else values.astype("<f4")
            columns |= dict(zip(names.split(), stored.T, strict=True))
    faces = np.empty(len(mesh.faces), [("count", "u1"), ("corners", "<i4", 3)])
    faces["count"], faces["corners"] = 3, mesh.faces

    header = ["ply", "format binary_little_endian 1.0"]
    if mesh.texture is not None:
        header.append(f"comment TextureFile {texture_name}")
    header.append(f"element vertex {len(mesh.vertices)}")
    for name, column in columns.items():
        header.append(f"property {'uchar' if column.dtype == np.uint8 else 'float'} {name}")
    header += [f"element face {len(faces)}", "property list uchar int vertex_indices"]
    vertices = np.rec.fromarrays(list(columns.values()))
    return "\n".join([*header, "end_header\n"]).encode() + vertices.tobytes() + faces.tobytes()
