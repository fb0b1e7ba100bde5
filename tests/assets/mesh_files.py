"""Small mesh files, and ways to look at what they load as."""

import numpy as np
import trimesh
from PIL import Image

from simreal_gen.assets.meshes.load import open_mesh
from simreal_gen.core.color import linear_to_bytes, srgb_to_linear

SQUARE = "v 0 0 0\nv 10 0 0\nv 10 10 0\nv 0 10 0\n"
RED, GREEN, BLUE, WHITE = (255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 255)


def write_box(path, size=(20, 30, 60)):
    path.parent.mkdir(parents=True, exist_ok=True)
    trimesh.creation.box(size).export(path, file_type=path.suffix[1:].lower())
    return path


def quadrants():
    """Red and green above blue and white."""
    return Image.fromarray(np.uint8([[RED, GREEN], [BLUE, WHITE]]).repeat(16, 0).repeat(16, 1))


def write_textured_square(folder, map_line="map_Kd map.png"):
    folder.mkdir(parents=True, exist_ok=True)
    quadrants().save(folder / "map.png")
    (folder / "textured.mtl").write_text(f"newmtl a\nKd 0.8 0.8 0.8\n{map_line}\n")
    faces = "vt 0 0\nvt 1 0\nvt 1 1\nvt 0 1\nusemtl a\nf 1/1 2/2 3/3 4/4\n"
    (folder / "textured.obj").write_text(f"mtllib textured.mtl\n{SQUARE}{faces}")
    return folder / "textured.obj"


def color_at(mesh, point_mm):
    """The 8-bit sRGB colour that a renderer finds at a point of the surface."""
    corners = mesh.vertices[mesh.faces].astype(float) * 1000
    points = np.tile(np.array(point_mm, float), (len(corners), 1))
    face = np.linalg.norm(
        trimesh.triangles.closest_point(corners, points) - points, axis=1
    ).argmin()
    weights = trimesh.triangles.points_to_barycentric(corners[[face]], points[:1])[0]
    color = np.ones(3) if mesh.colors is None else weights @ mesh.colors[mesh.faces[face]]
    if mesh.texture is not None:
        u, v = weights @ mesh.uv[mesh.faces[face]] % 1
        height, width = mesh.texture.pixels.shape[:2]
        color *= srgb_to_linear(mesh.texture.pixels[int((1 - v) * height), int(u * width)] / 255)
    return tuple(linear_to_bytes(color).tolist())


def shows_quadrants(mesh):
    spots = [(2, 8, 0), (8, 8, 0), (2, 2, 0), (8, 2, 0)]
    return [color_at(mesh, spot) for spot in spots] == [RED, GREEN, BLUE, WHITE]


def as_trimesh(mesh):
    return trimesh.Trimesh(mesh.vertices.astype(float) * 1000, mesh.faces)


def area_mm2(mesh):
    return as_trimesh(mesh).area


def bounds_mm(mesh):
    return np.round(mesh.bounds.astype(float) * 1000, 2).tolist()


def warnings_of(path):
    return " ".join(open_mesh(path).warnings)
