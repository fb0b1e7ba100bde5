import numpy as np
import pytest
from PIL import Image

from simreal_gen.assets.meshes.load import load_mesh
from simreal_gen.core.errors import SimrealError
from tests.assets.mesh_files import (
    BLUE,
    GREEN,
    RED,
    SQUARE,
    WHITE,
    area_mm2,
    bounds_mm,
    color_at,
    shows_quadrants,
    warnings_of,
    write_textured_square,
)

pytestmark = pytest.mark.usefixtures("own_cache")
TWO_SQUARES = f"{SQUARE}{SQUARE.replace('10', '90')}usemtl a\nf 1 2 3 4\nusemtl b\nf 5 6 7 8\n"


def load(folder, obj, mtl=""):
    (folder / "part.mtl").write_text(mtl)
    (folder / "part.obj").write_text(f"mtllib part.mtl\n{obj}")
    return load_mesh(folder / "part.obj", "mm")


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("line", "colors"),
    [
        ("-o 0.5", [GREEN, RED, WHITE, BLUE]),
        ("-s 5e-1 0.5 1 -o 0 0.5 0", [RED] * 4),
        ("-o 1 0 0", [RED, GREEN, BLUE, WHITE]),
        ("-o 1 0 0 -clamp on", [GREEN, GREEN, WHITE, WHITE]),
        ("-blendu off -imfchan r \\\n -s -1 1", [GREEN, RED, WHITE, BLUE]),
        ("-mm 0.2 0.4", [(153, 51, 51), (51, 153, 51), (51, 51, 153), (153, 153, 153)]),
    ],
)
def test_a_map_follows_its_options(tmp_path, line, colors):
    mesh = load_mesh(write_textured_square(tmp_path, f"map_Kd {line} map.png"), "mm")
    assert [color_at(mesh, (x, y, 0)) for y in (8, 2) for x in (2, 8)] == colors


@pytest.mark.parametrize(
    ("head", "color"),
    [
        ("# Blender 4.2.0 MTL File: 'a.blend'\n", (124, 0, 255)),
        ("# Blender MTL File: 'None'\n", (124, 0, 255)),
        ("# Rhino\n", (51, 0, 255)),
    ],
)
def test_kd_is_linear_only_in_blender_s_files(tmp_path, head, color):
    mesh = load(tmp_path, f"{SQUARE}usemtl a\nf 1 2 3\n", f"{head}newmtl a\nKd 0.2 0 1\n")
    assert color_at(mesh, (5, 4, 0)) == color


@pytest.mark.parametrize(
    ("head", "color"), [("", (255, 51, 0)), ("# Exported from SketchUp\n", WHITE)]
)
def test_a_coloured_kd_tints_its_map_unless_it_stands_in_for_it(tmp_path, head, color):
    path = write_textured_square(tmp_path)
    path.with_suffix(".mtl").write_text(f"{head}newmtl a\nKd 1 0.2 0\nmap_Kd map.png\n")
    assert color_at(load_mesh(path, "mm"), (8, 2, 0)) == color


@pytest.mark.parametrize("line", ["usemtl a\n", "mtllib textured.mtl\n"])
def test_the_only_material_is_used_though_it_is_not_named(tmp_path, line):
    edit(path := write_textured_square(tmp_path), line, "")
    assert shows_quadrants(load_mesh(path, "mm"))


@pytest.mark.parametrize(
    ("old", "new", "warning"),
    [
        ("usemtl a", "", "no `usemtl`"),
        ("usemtl a", "usemtl c", "lacks the material c"),
        ("2/2", "2", "without texture coordinates do not get map.png"),
    ],
)
def test_colours_that_cannot_be_placed_are_a_warning(tmp_path, old, new, warning):
    edit(path := write_textured_square(tmp_path, "map_Kd map.png\nnewmtl b"), old, new)
    assert warning in warnings_of(path)


def test_an_empty_mtl_is_a_warning(tmp_path):
    load(tmp_path, TWO_SQUARES)
    assert "lacks the material a, b" in warnings_of(tmp_path / "part.obj")


@pytest.mark.parametrize(
    ("first", "second", "side"),
    [
        ("", "d 0", 10),
        ("d 0.5", "d 0.0", 10),
        ("Tr 0", "Tr 1", 10),
        ("d 1", "d 0.1", 90),
        ("d 1\nTr 1", "d 1\nTr 1", 90),
        ("Tr 0.5", "Tr 1", 90),  # as exporters write that take Tr for opacity
    ],
)
def test_a_fully_transparent_material_is_no_part(tmp_path, first, second, side):
    mesh = load(tmp_path, TWO_SQUARES, f"newmtl a\n{first}\nnewmtl b\n{second}\n")
    assert bounds_mm(mesh)[1] == [side, side, 0]


@pytest.mark.parametrize("color", ["map_Kd map.png", "Kd 1 0 0"])
def test_an_opacity_map_cuts_holes(tmp_path, color):
    path = write_textured_square(tmp_path, f"{color}\nmap_d holes.png")
    Image.fromarray(np.uint8([[255, 0], [255, 0]])).save(tmp_path / "holes.png")
    mesh = load_mesh(path, "mm")
    assert bounds_mm(mesh) == [[0, 0, 0], [5, 10, 0]]
    assert (area_mm2(mesh), color_at(mesh, (2, 8, 0))) == (pytest.approx(50), RED)


def test_lines_go_on_after_a_backslash_but_comments_do_not(tmp_path):
    text = f"# from C:\\parts\\\n{SQUARE}v 0 0 99 1.0\nl 1 5\nf 1 2 \\ \n 3 4 # a quad\n"
    mesh = load(tmp_path, text)
    assert (area_mm2(mesh), bounds_mm(mesh)[1]) == (pytest.approx(100), [10, 10, 0])


def test_vertex_colours_count_where_only_some_objects_have_them(tmp_path):
    points = SQUARE.replace("\n", " 0 1 0\n") + SQUARE.replace(" 0\n", " 5\n")
    mesh = load(tmp_path, f"{points}usemtl a\nf 1 2 3\nf 5 6 7\n", "newmtl a\nKd 0 0 1\n")
    assert [color_at(mesh, (5, 4, z)) for z in (0, 5)] == [GREEN, BLUE]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (
            "usemtl a",
            "cstype bspline\ndeg 1 1\nsurf 0 1 0 1 1 2 4 3",
            "free-form surface in line 12",
        ),
        ("usemtl a", "call lid.obj", "call of another file"),
        ("usemtl a", "# Faces: 12", "cut short: it has 2 of"),
        ("usemtl a", "\0" * 20, "line 10 is damaged"),
        ("4/4", "4/5", "texture coordinate that does not exist"),
        ("4/4", "-5/4", "vertex that does not exist"),
        ("4/4", "0/4", "vertex that does not exist"),
    ],
)
def test_a_file_that_can_be_read_only_in_part_is_an_error(tmp_path, old, new, cause):
    edit(path := write_textured_square(tmp_path), old, new)
    with pytest.raises(SimrealError, match=f"textured.obj: .*{cause}"):
        load_mesh(path, "mm")
