import struct

import numpy as np
import pytest
import trimesh

from simreal_gen.assets.meshes.load import load_mesh
from simreal_gen.core.errors import SimrealError
from tests.assets.mesh_files import BLUE, GREEN, RED, area_mm2, as_trimesh, color_at

pytestmark = pytest.mark.usefixtures("own_cache")
BOX = trimesh.creation.box((20, 30, 60))
POINTS = [(0, 0, 0), (10, 0, 0), (10, 10, 0), (0, 10, 0), (20, 0, 0), (20, 10, 0)]
FORMS = ["ascii", "binary_little_endian", "binary_big_endian"]
LIST = "property list uchar int vertex_indices"


def load(path, data):
    path.write_bytes(data)
    return load_mesh(path, "mm")


def stl(count=12, header=b"solid part", words=(0,) * 12):
    pairs = zip(BOX.triangles, words, strict=True)
    facets = b"".join(struct.pack("<12x9fH", *corners.ravel(), word) for corners, word in pairs)
    return header.ljust(80) + struct.pack("<I", count) + facets


@pytest.mark.parametrize("count", [0, 6, 11, 12])
@pytest.mark.parametrize("trailer", [b"", b"\r\n"])
def test_a_binary_stl_gives_the_facets_that_its_header_does_not_count(tmp_path, count, trailer):
    mesh = load(tmp_path / "a.stl", stl(count) + trailer)
    assert as_trimesh(mesh).volume == pytest.approx(36000)


@pytest.mark.parametrize("trailer", [bytes(340), b"endsolid part".ljust(100)])
def test_padding_after_a_binary_stl_is_no_facet(tmp_path, trailer):
    assert len(load(tmp_path / "a.stl", stl() + trailer).faces) == 12


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (stl(13), "counts 13 facets, and it holds 12"),
        (stl(6)[:-20], "counts 6 facets, but more follow"),
        (BOX.export(file_type="stl_ascii").replace("vertex", "vrtex", 3).encode(), "damaged"),
    ],
    ids=["too high", "too low", "text"],
)
def test_an_stl_that_can_be_read_only_in_part_is_an_error(tmp_path, data, cause):
    with pytest.raises(SimrealError, match=f"a.stl: .*{cause}"):
        load(tmp_path / "a.stl", data)


@pytest.mark.parametrize(
    ("header", "words", "colors"),
    [
        (b"VisCAM", [0x8000 | 31 << 10, 0x8000 | 31], [RED, BLUE]),
        (b"COLOR=\0\xff\0\xff", [31, 0x8000], [RED, GREEN]),
        (b"COLOR=\0\xff\0\xff", [0, 0], [GREEN, GREEN]),
        (b"COLOR=\xa0\xa0\xa0\xff", [0x4E73, 0x4E73], None),
        (b"filler", [0xCCCC, 0xCCCC], None),
        (b"filler", [0x2020, 0x2020], None),
    ],
)
def test_stl_colours_are_read_in_both_conventions(tmp_path, header, words, colors):
    on_top = BOX.face_normals[:, 2] > 0.5
    mesh = load(tmp_path / "a.stl", stl(12, header, np.where(on_top, *words)))
    found = [color_at(mesh, (1, 2, z)) for z in (30, -30)] if mesh.has_color else None
    assert found == colors


def ply(form, header, rows, vertices=6):
    """`rows` follow the points, each as a struct format and its values."""
    head = f"ply\nformat {form} 1.0\nelement vertex {vertices}\n"
    head += "property float64 z\nproperty short x\nproperty float32 y\n"
    rows = [("dhf", z, x, y) for x, y, z in POINTS] + rows
    if form == "ascii":
        body = "".join(" ".join(map(str, values)) + "\n" for _, *values in rows).encode()
    else:
        order = ">" if "big" in form else "<"
        body = b"".join(struct.pack(order + kinds, *values) for kinds, *values in rows)
    return f"{head}{header}\nend_header\n".encode() + body


@pytest.mark.parametrize("form", FORMS)
def test_a_ply_may_mix_polygons_among_other_properties_and_elements(tmp_path, form):
    header = f"element face 3\nproperty ushort flags\n{LIST}\n"
    header += "property uchar red\nproperty uchar green\nproperty uchar blue\n"
    header += "element edge 1\nproperty int vertex1\nproperty int vertex2"
    rows = [("HB3i3B", 7, 3, 1, 4, 5, *RED), ("HB4i3B", 7, 4, 0, 1, 2, 3, *GREEN)]
    rows += [("HB3i3B", 7, 3, 1, 5, 2, *BLUE), ("2i", 0, 1)]
    mesh = load(tmp_path / "a.ply", ply(form, header, rows))
    assert area_mm2(mesh) == pytest.approx(200)
    assert [color_at(mesh, (x, 5, 0)) for x in (4, 12, 18)] == [GREEN, BLUE, RED]


@pytest.mark.parametrize("form", FORMS)
def test_a_ply_s_triangle_strips_all_face_one_way(tmp_path, form):
    header = "element tristrips 1\nproperty list int int vertex_indices"
    mesh = load(tmp_path / "a.ply", ply(form, header, [("10i", 9, 3, 0, 2, 1, 5, -1, 1, 4, 5)]))
    assert area_mm2(mesh) == pytest.approx(200)
    assert np.allclose(mesh.normals, (0, 0, 1))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("vertices", "faces"), [(6, 1), (6, 3), (5, 2), (7, 2)])
def test_a_ply_whose_counts_are_wrong_is_an_error(tmp_path, form, vertices, faces):
    rows = [("B3i", 3, 0, 1, 2), ("B3i", 3, 0, 2, 3)]
    with pytest.raises(SimrealError, match=r"a.ply: .*header"):
        load(tmp_path / "a.ply", ply(form, f"element face {faces}\n{LIST}", rows, vertices))


def test_a_row_of_a_text_ply_ends_with_its_line_as_meshlab_assumes(tmp_path):
    rows = [("", 3, 0, 1, 2, 3, 1, 4, 5), ("", 3, 0, 2, 3, 9, 9)]
    mesh = load(tmp_path / "a.ply", ply("ascii", f"element face 2\n{LIST}", rows))
    assert np.ptp(mesh.vertices[:, 0]) == pytest.approx(0.01)
    assert area_mm2(mesh) == pytest.approx(100)
