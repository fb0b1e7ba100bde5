import base64
import json

import numpy as np
import pytest
import trimesh
from PIL import Image
from trimesh.transformations import rotation_matrix
from trimesh.visual import TextureVisuals
from trimesh.visual.material import PBRMaterial

from simreal_gen.assets.meshes.load import load_mesh, open_mesh
from simreal_gen.core.errors import SimrealError
from tests.assets.mesh_files import (
    BLUE,
    GREEN,
    RED,
    SQUARE,
    WHITE,
    as_trimesh,
    color_at,
    quadrants,
    shows_quadrants,
    write_box,
    write_textured_square,
)

PLY_POINTS = "element vertex 4\nproperty float x\nproperty float y\nproperty float z\n"
PLY_FACES = "property list uchar int vertex_indices\n"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SIMREAL_CACHE", str(tmp_path / ".cache"))


def load_text(path, text):
    path.write_text(text)
    return load_mesh(path, "mm")


def text_box(kind):
    box = trimesh.creation.box((20, 30, 60))
    if kind == "ply":
        return box.export(file_type="ply", encoding="ascii").decode()
    return box.export(file_type={"stl": "stl_ascii", "obj": "obj"}[kind])


@pytest.mark.parametrize("name", ["a.ply", "a.OBJ", "Gehäuse 2.Stl"])
def test_a_box_loads_alike_from_every_format(tmp_path, name):
    mesh = load_mesh(write_box(tmp_path / name), "mm")
    assert as_trimesh(mesh).volume == pytest.approx(36000)
    assert len(mesh.vertices) == 24
    assert not mesh.has_color


@pytest.mark.parametrize("kind", ["ply", "stl", "obj"])
@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace("\n", " \n\n").encode(),
        lambda text: text.replace(" ", "\t").strip().encode(),
        lambda text: text.replace("https", "Größe").encode("cp1252"),
    ],
)
def test_text_files_load_however_they_were_saved(tmp_path, kind, save):
    (path := tmp_path / f"a.{kind}").write_bytes(save(text_box(kind)))
    assert as_trimesh(load_mesh(path, "mm")).volume == pytest.approx(36000)


@pytest.mark.parametrize("header", [b"solid vertex".ljust(80), b"\xff\xfe".ljust(80)])
def test_a_binary_stl_may_have_any_header(tmp_path, header):
    path = write_box(tmp_path / "a.stl")
    path.write_bytes(header + path.read_bytes()[80:])
    assert len(load_mesh(path, "mm").faces) == 12


def test_a_text_stl_may_write_its_ends_as_two_words(tmp_path):
    text = text_box("stl").replace("endloop", "end loop").replace("endfacet", "end facet")
    assert as_trimesh(load_text(tmp_path / "a.stl", text)).volume == pytest.approx(36000)


def test_a_binary_ply_may_count_corners_in_64_bits(tmp_path):
    box = trimesh.creation.box((20, 30, 60))
    header = "ply\nformat binary_big_endian 1.0\n" + PLY_POINTS.replace("4", "8")
    header += "element face 12\nproperty list int64 int64 vertex_indices\nend_header\n"
    body = box.vertices.astype(">f4"), np.insert(box.faces, 0, 3, axis=1).astype(">i8")
    (tmp_path / "a.ply").write_bytes(header.encode() + b"".join(a.tobytes() for a in body))
    assert as_trimesh(load_mesh(tmp_path / "a.ply", "mm")).volume == pytest.approx(36000)


def test_all_solids_of_a_text_stl_are_read(tmp_path):
    assert (
        len(load_text(tmp_path / "a.stl", text_box("stl").upper() + "\n" + text_box("stl")).faces)
        == 24
    )


def test_gltf_nodes_are_baked_in_and_turned_z_up(tmp_path):
    scene = trimesh.Scene()
    first = rotation_matrix(np.pi / 2, (0, 0, 1)) @ np.diag([2, 2, 2, 1])
    second = np.diag([-1.0, 3, 1, 1])
    second[1, 3] = 0.1
    scene.add_geometry(trimesh.creation.box((0.01, 0.02, 0.03)), "a", "box", transform=first)
    scene.graph.update("b", "a", matrix=second, geometry="box")
    scene.export(tmp_path / "a.glb")
    mesh = load_mesh(tmp_path / "a.glb", "mm")
    # In the file, the child lies 0.2 m along -x and is 0.12 m long; y spans 0.02 m and z 0.06 m.
    assert mesh.bounds == pytest.approx(np.array([[-0.26, -0.03, -0.01], [0.02, 0.03, 0.01]]))
    assert as_trimesh(mesh).volume == pytest.approx(6000 * 8 * (1 + 3))


def gltf_square(x_mm, visual):
    corners = np.array([[0, 0, 0], [10, 0, 0], [10, 0, -10], [0, 0, -10]]) + np.array([x_mm, 0, 0])
    return trimesh.Trimesh(corners / 1000, [[0, 1, 2], [0, 2, 3]], visual=visual, process=False)


def test_gltf_materials_share_one_atlas_and_tiling_survives(tmp_path):
    uv = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    tinted = PBRMaterial(baseColorTexture=Image.new("RGB", (8, 8), WHITE), baseColorFactor=GREEN)
    visuals = [
        TextureVisuals(uv, PBRMaterial(baseColorTexture=quadrants())),
        TextureVisuals(uv * 2 - 1, PBRMaterial(baseColorTexture=quadrants().rotate(180))),
        TextureVisuals(uv, tinted),
        TextureVisuals(material=PBRMaterial(baseColorFactor=(55, 0, 0))),
    ]
    trimesh.Scene([gltf_square(20 * n, v) for n, v in enumerate(visuals)]).export(
        tmp_path / "a.glb"
    )
    mesh = load_mesh(tmp_path / "a.glb", None)
    assert shows_quadrants(mesh)
    assert [color_at(mesh, (x, 1, 0)) for x in (21, 24, 26, 29)] == [GREEN, RED, GREEN, RED]
    assert color_at(mesh, (45, 4, 0)) == GREEN
    assert color_at(mesh, (65, 4, 0)) == (128, 0, 0)  # the factor is linear


def test_gltf_vertex_colours_are_linear_and_buffers_may_lie_beside_it(tmp_path):
    square = gltf_square(0, None)
    square.visual.vertex_colors = (55, 0, 0, 255)
    files = trimesh.Scene([square]).export(file_type="gltf", merge_buffers=True)
    header = json.loads(files.pop("model.gltf"))
    (data,) = files.values()
    header["buffers"][0]["uri"] = "my%20data.bin"
    (path := tmp_path / "a.gltf").write_text(json.dumps(header))
    with pytest.raises(SimrealError, match=r"data\.bin, which is missing"):
        load_mesh(path, None)
    (tmp_path / "my data.bin").write_bytes(data)
    assert color_at(load_mesh(path, None), (5, 4, 0)) == (128, 0, 0)
    header["buffers"][0]["uri"] = (
        "data:application/octet-stream;base64," + base64.b64encode(data).decode()
    )
    assert len(load_text(path, json.dumps(header)).faces) == 2
    with pytest.raises(SimrealError, match="Draco"):
        load_text(path, json.dumps(header | {"extensionsRequired": ["KHR_draco_mesh_compression"]}))


@pytest.mark.parametrize(
    "name", ["map.png", "MAP.PNG", r"C:\Users\x\map.png", "-bm 1 -clamp on map.png"]
)
def test_an_obj_finds_its_texture_the_right_way_up(tmp_path, name):
    assert shows_quadrants(load_mesh(write_textured_square(tmp_path, f"map_Kd {name}"), "mm"))


@pytest.mark.parametrize("lost", ["map.png", "textured.mtl"])
def test_a_missing_companion_is_a_warning(tmp_path, lost):
    path = write_textured_square(tmp_path)
    (tmp_path / lost).unlink()
    assert f"{lost} is missing" in open_mesh(path).warnings[0]
    assert not load_mesh(path, "mm").has_color


def test_a_damaged_texture_is_a_warning_on_every_run(tmp_path):
    path = write_textured_square(tmp_path)
    (tmp_path / "map.png").write_bytes(b"no image")
    assert all("map.png cannot be decoded" in open_mesh(path).warnings[0] for _ in range(2))


def test_obj_materials_become_vertex_colours_and_relative_indices_count_back(tmp_path):
    (tmp_path / "my a.mtl").write_text("newmtl dark red\nKd 0.2 0 0\nnewmtl b\nKd 0 0 1\n")
    text = f"mtllib my a.mtl\n{SQUARE}usemtl dark red\nf -4 -3 -2 -1\n"
    text += f"{SQUARE.replace(' 0' + chr(10), ' 5' + chr(10))}usemtl b\nf -4//1 -3//1 -2//1 -1//1\n"
    mesh = load_text(tmp_path / "a.obj", text)
    assert (color_at(mesh, (5, 4, 0)), color_at(mesh, (5, 4, 5))) == ((51, 0, 0), BLUE)
    assert mesh.texture is None


def test_obj_vertex_colours_are_read(tmp_path):
    mesh = load_text(tmp_path / "a.obj", SQUARE.replace("\n", " 0.2 0 1\n") + "f 1 2 3\n")
    assert color_at(mesh, (5, 4, 0)) == (51, 0, 255)


def test_a_concave_face_keeps_its_notch(tmp_path):
    outline = [(20, 0), (20, 10), (10, 10), (10, 20), (0, 20), (0, 0)]
    text = "".join(f"v {x} {y} 0\n" for x, y in outline) + "f 1 2 3 4 5 6\nf 1 2 6\n"
    assert as_trimesh(load_text(tmp_path / "a.obj", text)).area == pytest.approx(300 + 100)


@pytest.mark.parametrize("encoding", ["ascii", "binary"])
@pytest.mark.parametrize("owner", ["vertex_colors", "face_colors"])
def test_ply_colours_become_linear(tmp_path, owner, encoding):
    box = trimesh.creation.box((20, 30, 60))
    setattr(box.visual, owner, (128, 0, 255, 255))
    data = box.export(file_type="ply", encoding=encoding)
    if (owner, encoding) == ("face_colors", "ascii"):  # trimesh leaves these out
        header = f"ply\nformat ascii 1.0\n{PLY_POINTS}element face 1\n{PLY_FACES}"
        header += "property uchar red\nproperty uchar green\nproperty uchar blue\nend_header\n"
        data = f"{header}{SQUARE.replace('v ', '')}4 0 1 2 3 128 0 255\n".encode()
    (tmp_path / "a.ply").write_bytes(data)
    assert np.allclose(load_mesh(tmp_path / "a.ply", "mm").colors, (0.2159, 0, 1), atol=1e-4)


def test_a_ply_may_mix_triangles_and_quads(tmp_path):
    text = f"ply\nformat ascii 1.0\n{PLY_POINTS}element face 2\n{PLY_FACES}end_header\n"
    mesh = load_text(tmp_path / "a.ply", text + SQUARE.replace("v ", "") + "4 0 1 2 3\n3 0 1 2\n")
    assert as_trimesh(mesh).area == pytest.approx(150)


def test_a_ply_may_hold_its_uvs_with_its_faces(tmp_path):
    quadrants().save(tmp_path / "my map.png")
    text = f"ply\nformat ascii 1.0\ncomment TextureFile my map.png\n{PLY_POINTS}element face 2\n"
    text += f"{PLY_FACES}property list uchar float texcoord\nend_header\n{SQUARE.replace('v ', '')}"
    text += "3 0 1 2 6 0 0 1 0 1 1\n3 0 2 3 6 0 0 1 1 0 1\n"
    assert shows_quadrants(load_text(tmp_path / "a.ply", text))


@pytest.mark.parametrize("kind", ["ply", "stl", "glb", "text.ply", "text.stl"])
@pytest.mark.parametrize("share", [0, 0.02, 0.2, 0.5, 0.8, 0.95])
def test_a_file_that_is_cut_short_is_an_error_that_names_it(tmp_path, kind, share):
    path = write_box(tmp_path / f"part.{kind}", (0.2, 0.3, 0.6))
    data = text_box(kind[5:]).encode() if "text" in kind else path.read_bytes()
    path.write_bytes(data[: int(share * len(data))])
    with pytest.raises(SimrealError, match=f"part.{kind}: .*again"):
        load_mesh(path, "m")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SQUARE + "v nan 0 0\nf 1 2 5\n", "NaN"),
        (SQUARE + "f 1 2 9\n", "does not exist"),
        (SQUARE + "f 1 2 3\nf 1 3", "line 6 is cut short"),
        (SQUARE.replace("10", "10,5") + "f 1 2 3\n", "10,5"),
        (SQUARE, "no triangles"),
        (SQUARE + "f 1 2 2\n", "no triangles"),
        ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_bad_obj_is_an_error_with_its_cause(tmp_path, text, cause):
    with pytest.raises(SimrealError, match=f"part.obj: .*{cause}"):
        load_text(tmp_path / "part.obj", text)


def test_real_files_load_at_their_published_sizes(real_data):
    holder = load_mesh(real_data / "cad/Base_motor_holder_SO101.stl", "mm")
    assert np.ptp(holder.bounds, axis=0) * 1000 == pytest.approx((47.6, 31.4, 80.2), abs=0.1)
    plate = load_mesh(real_data / "cad/1002_tray_bottom.STL", "mm")
    assert np.ptp(plate.bounds, axis=0).min() * 1000 == pytest.approx(3.2, abs=0.05)
    mixer = load_mesh(real_data / "cad/Mixer.glb", None)
    assert mixer.texture is not None
    assert mixer.bounds[0, 2] == pytest.approx(0, abs=0.005)  # it stands on the ground
