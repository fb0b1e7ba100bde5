import gzip
import io
import re
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from simreal_gen.assets.meshes.load import load_mesh, open_mesh
from simreal_gen.assets.meshes.step import convert, syntax
from simreal_gen.assets.parts.load import Problems
from simreal_gen.assets.parts.objects_file import open_listed
from simreal_gen.core.errors import SimrealError
from tests.assets.mesh_files import as_trimesh, color_at, write_box
from tests.assets.step_files import CORNERS, SIDES, Step, step_box
from tests.messages import collected

BOX = np.array([[0, 0, 0], [0.02, 0.03, 0.06]])


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SIMREAL_CACHE", str(tmp_path / ".cache"))


@pytest.mark.parametrize(("unit", "metres"), [("mm", 1e-3), ("cm", 1e-2), ("m", 1), ("in", 0.0254)])
def test_step_has_its_own_unit_and_keeps_its_axes(tmp_path, unit, metres):
    mesh = load_mesh(step_box(BOX[1] / metres, unit).write(tmp_path / "Gehäuse 1.StP"), "cm")
    assert mesh.bounds == pytest.approx(BOX, abs=1e-6)
    assert as_trimesh(mesh).volume == pytest.approx(36000)
    assert not mesh.has_color


def test_step_without_a_unit_is_asked_about(tmp_path):
    path = step_box(unit=None).write(tmp_path / "a.step")
    with pytest.raises(SimrealError, match="unit=mm  20 x 30 x 60 mm"):
        load_mesh(path, None)
    assert load_mesh(path, "cm").bounds == pytest.approx(10 * BOX)


def test_an_assembly_is_one_part_with_its_members_placed_and_coloured(tmp_path):
    file = Step()
    long = file.box((40, 10, 10), color=(200, 30, 10), top_color=(10, 20, 250))
    small = file.box((5, 5, 5), color=(0, 255, 0))
    pair = file.assembly((long, file.frame()), (long, file.frame((0, 20, 0), x=(0, 1, 0))))
    file.assembly((pair, file.frame((0, 0, 100))), (small, file.frame()))
    mesh = load_mesh(file.write(tmp_path / "a.step"), None)
    assert mesh.bounds * 1000 == pytest.approx(np.array([[-10, 0, 0], [40, 60, 110]]), abs=1e-3)
    assert as_trimesh(mesh).volume == pytest.approx(2 * 4000 + 125)
    spots = [(20, 4, 100), (-4, 40, 110), (2, 1, 5)]
    assert [color_at(mesh, spot) for spot in spots] == [(200, 30, 10), (10, 20, 250), (0, 255, 0)]


def test_a_cad_programs_default_colour_is_no_colour(tmp_path):
    assert not load_mesh(step_box(color=(202, 209, 238)).write(tmp_path / "a.step"), None).has_color


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: ("\n/* it's 1,2 */\n" + text.replace("\n", " \r\r")).encode("cp1252"),
        lambda text: text.lower().replace(" ", "\t").encode("utf-8-sig"),
        lambda text: "\n".join(re.findall(".{1,72}", text.replace("\n", ""))).encode(),
        lambda text: re.sub(r"(POINT|FACE_SURFACE|PLANE)\(''", r"\1($", text).encode(),
        lambda text: text.replace("POINT(''", "POINT('it''s #1; /* = */'").encode(),
    ],
)
def test_step_loads_however_it_was_saved(tmp_path, save):
    (path := tmp_path / "a.step").write_bytes(save(step_box().text()))
    assert load_mesh(path, None).bounds == pytest.approx(BOX)
    assert not open_mesh(path).warnings


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[: len(text) // 2], "cut short"),
        (lambda text: "solid a\n" + text, "no STEP file"),
        (lambda text: text.replace("20.000000000", "NaN"), "NaN"),
        (lambda text: text.replace("20.000000000", "20,5"), "decimal commas"),
        (lambda text: text.replace("#20=", "#20=(("), "entities are damaged"),
        (lambda text: text.replace(";\n#20=", "\n#20="), "entities are damaged"),
        (lambda text: text.replace("#21=", "#20="), "entities are damaged"),
        (lambda text: re.sub(r"#20=.*\n", "", text), "#20 is missing"),
        (lambda text: re.sub(r"#\d+=PRODUCT_DEFINITION\(.*", "", text), "is missing"),
        (lambda text: text.replace("20.000000000", "$"), "no numbers"),
        (
            lambda text: text.replace("DATA;", "REFERENCE;#999=<b.stp#a>;ENDSEC;DATA;"),
            "other files",
        ),
        (lambda text: re.sub(r"#\d+=.*\n", "", text), "no solid|no triangles"),
    ],
)
def test_a_damaged_step_file_is_an_error_with_its_cause(tmp_path, damage, cause, capfd):
    (path := tmp_path / "part.step").write_text(damage(step_box().text()))
    with pytest.raises(SimrealError, match=f"part.step: .*({cause})"):
        load_mesh(path, None)
    assert capfd.readouterr() == ("", "")


def zipped(data, *names):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names or ["a.stp"]:
            archive.writestr(name, data)
    return buffer.getvalue()


@pytest.mark.parametrize("compress", [gzip.compress, zipped])
def test_compressed_step_is_read_within_the_limit_on_size(tmp_path, monkeypatch, compress):
    (path := tmp_path / "a.stpZ").write_bytes(data := compress(step_box().text().encode()))
    (part,) = open_listed(str(tmp_path), None, Problems()).parts
    assert part.file.size == pytest.approx(BOX[1])
    path.write_bytes(data[:-40])
    with pytest.raises(SimrealError, match="damaged or cut short"):
        open_mesh(path)
    monkeypatch.setattr(syntax, "MAX_FILE_BYTES", 2**20)
    path.write_bytes(compress(b" " * 2**21))
    with pytest.raises(SimrealError, match="limit of 1 MB"):
        open_mesh(path)


def bounds_mm(file, folder):
    return load_mesh(file.write(folder / "a.step"), None).bounds.ravel() * 1000


def test_each_member_and_each_placement_has_its_own_unit(tmp_path):
    file = Step("in")
    shape = file.shape(file.solid((1, 1, 1), (2, 0, 0)), origin := file.frame((2, 0, 0)))
    inch = file.product(shape), shape, origin
    file.set_unit("cm")
    file.assembly((inch, file.frame((10, 0, 0))))
    assert bounds_mm(file, tmp_path) == pytest.approx([100, 0, 0, 125.4, 25.4, 25.4], abs=1e-3)


def test_a_shape_without_a_unit_has_that_of_the_files_others(tmp_path):
    file = Step("cm")
    file.set_unit(None)
    file.box((1, 2, 3))
    assert bounds_mm(file, tmp_path) == pytest.approx([0, 0, 0, 10, 20, 30], abs=1e-3)
    file.set_unit("in")
    with pytest.raises(SimrealError, match="mixes units"):
        bounds_mm(file, tmp_path)


def test_a_relationship_that_names_the_assembly_first_places_its_member_alike(tmp_path):
    file = Step()
    file.assembly((file.box((1, 2, 3)), file.frame((50, 0, 0), x=(0, 1, 0))))
    pair = r"((?:RELATIONSHIP|TRANSFORMATION)\('','',)(#\d+),(#\d+)"
    file.lines = [re.sub(pair, r"\1\3,\2", line) for line in file.lines]
    assert bounds_mm(file, tmp_path) == pytest.approx([48, 0, 0, 50, 1, 3], abs=1e-3)


def test_mapped_items_are_placed_scaled_and_mirrored(tmp_path):
    file = Step()
    _, shape, origin = file.box((1, 2, 3))
    source = file.add(f"REPRESENTATION_MAP({origin},{shape})")
    x, y, z = (file.triple("DIRECTION", axis) for axis in np.diag([1, -1, 1]))
    point = file.triple("CARTESIAN_POINT", (20, 0, 0))
    mirror = file.add(f"CARTESIAN_TRANSFORMATION_OPERATOR_3D('','','',{x},{y},{point},2.,{z})")
    file.part(
        *(file.add(f"MAPPED_ITEM('',{source},{to})") for to in (file.frame((9, 0, 0)), mirror))
    )
    assert bounds_mm(file, tmp_path) == pytest.approx([9, -4, 0, 22, 2, 6], abs=1e-3)
    assert as_trimesh(load_mesh(tmp_path / "a.step", None)).volume == pytest.approx(6 + 48, 1e-4)


def test_a_member_without_a_placement_is_refused(tmp_path):
    file = Step()
    file.assembly((file.box((1, 2, 3)), file.frame()), (file.box((4, 4, 4)), file.frame()))
    file.lines.pop()
    with pytest.raises(SimrealError, match=f"where the member {file.uses[1][0]} is placed"):
        bounds_mm(file, tmp_path)


def stored_mesh(file, link="$"):
    """A box of 2 x 3 x 6, with faces of each kind."""
    points = ",".join("({:f},{:f},{:f})".format(*corner) for corner in CORNERS * (2, 3, 6))
    start = f"('',{file.add(f'COORDINATES_LIST({chr(39) * 2},8,({points}))')},8,()"
    a, b, c, d, e, f = ([n + 1 for n in side] for side in SIDES)
    strip = [c[0], c[1], c[3], c[2]]
    faces = [
        f"TRIANGULATED_FACE{start},$,{a},((1,2,3),(1,3,4)))",
        f"TRIANGULATED_FACE{start},$,(),({b[:3]},{[b[0], *b[2:]]}))",
        f"COMPLEX_TRIANGULATED_FACE{start},$,(),({strip}),({d},{e},{f}))",
    ]
    file.faces = [file.add(face.replace("[", "(").replace("]", ")")) for face in faces]
    return file.add(f"TESSELLATED_SOLID('',({','.join(file.faces)}),{link})")


def test_tessellated_ap242_is_read_with_its_unit_and_colours(tmp_path):
    file = Step("cm")
    file.product(file.shape(stored_mesh(file), kind="TESSELLATED_SHAPE_REPRESENTATION"))
    file.paint(file.faces[0], (200, 30, 10))
    mesh = load_mesh(file.write(tmp_path / "a.step"), None)
    assert mesh.bounds == pytest.approx(BOX)
    assert as_trimesh(mesh).volume == pytest.approx(36000)
    assert color_at(mesh, (0, 10, 10)) == (200, 30, 10) != color_at(mesh, (20, 10, 10))


def test_a_mesh_of_an_exact_body_does_not_double_it(tmp_path):
    file = Step("cm")
    _, shape, _ = file.part(solid := file.solid((2, 3, 6)))
    copy = file.shape(stored_mesh(file, solid), kind="TESSELLATED_SHAPE_REPRESENTATION")
    file.add(f"SHAPE_REPRESENTATION_RELATIONSHIP('','',{shape},{copy})")
    assert len(load_mesh(file.write(tmp_path / "a.step"), None).faces) == 12


def test_a_face_that_is_lost_is_an_error_unless_it_is_a_sliver(tmp_path):
    def without_top(size):
        file = step_box(size)
        top = int(file.faces[-1][1:]) - 1
        file.lines[top] = re.sub(r"\),#\d+", "),#1", file.lines[top])  # which is no surface
        return file

    with pytest.raises(SimrealError, match=r"a.step: .* 1 face.* FACETED_BREP"):
        bounds_mm(without_top((20, 30, 60)), tmp_path)
    assert bounds_mm(without_top((0.01, 30, 60)), tmp_path)[3:] == pytest.approx([0.01, 30, 60])


def test_a_kind_of_solid_that_is_not_converted_is_refused_by_name(tmp_path):
    file = Step()
    block = file.chain(f"BLOCK('',{file.frame()},9.,9.,9.)", "CSG_SOLID('',{})")
    file.part(file.solid((1, 2, 3)), block)
    with pytest.raises(SimrealError, match=f"{block}, a CSG_SOLID"):
        bounds_mm(file, tmp_path)


def test_a_cone_whose_seam_lies_across_its_own_is_not_lost(tmp_path):
    file, rims, ends, faces = Step(), [], [], []
    for radius, z, sense in ((5, 0, "F"), (9, 4, "T")):
        axes = file.frame((0, 0, z))
        point = file.triple("CARTESIAN_POINT", (radius, 0, z))
        ends.append(end := file.add(f"VERTEX_POINT('',{point})"))
        circle = f"CIRCLE('',{axes},{radius}.)"
        rims.append(file.chain(circle, f"EDGE_CURVE('',{end},{end},{{}},.T.)"))
        bound = file.chain(
            f"ORIENTED_EDGE('',*,*,{rims[-1]},.{sense}.)",
            "EDGE_LOOP('',({}))",
            "FACE_OUTER_BOUND('',{},.T.)",
        )
        faces.append(file.chain(f"PLANE('',{axes})", f"ADVANCED_FACE('',({bound}),{{}},.{sense}.)"))
    seam = file.chain(  # with the rounding errors that make it hard
        "DIRECTION('',(0.707106781186548,-7.E-15,0.707106781186547))",
        "VECTOR('',{},1.)",
        f"LINE('',{point},{{}})",
        f"EDGE_CURVE('',{ends[0]},{ends[1]},{{}},.T.)",
    )
    edges = zip((rims[0], seam, rims[1], seam), "TTFF", strict=True)
    loop = ",".join(file.add(f"ORIENTED_EDGE('',*,*,{edge},.{sense}.)") for edge, sense in edges)
    bound = file.chain(f"EDGE_LOOP('',({loop}))", "FACE_OUTER_BOUND('',{},.T.)")
    top = file.triple("CARTESIAN_POINT", (0, 0, 4))
    axes = file.chain("DIRECTION('',(-1.,1.E-14,0.))", f"AXIS2_PLACEMENT_3D('',{top},$,{{}})")
    cone = f"CONICAL_SURFACE('',{axes},9.,{np.pi / 4})"
    faces.append(file.chain(cone, f"ADVANCED_FACE('',({bound}),{{}},.T.)"))
    file.part(file.chain(f"CLOSED_SHELL('',({','.join(faces)}))", "MANIFOLD_SOLID_BREP('',{})"))
    mesh = as_trimesh(load_mesh(file.write(tmp_path / "a.step"), None))
    assert mesh.volume == pytest.approx(np.pi * 4 / 3 * (25 + 45 + 81), rel=0.01)


def test_the_converter_runs_where_a_limit_on_addresses_is_refused(tmp_path):
    as_on_macos = f"""
import resource, runpy
def refuse(kind, limits, allow=resource.setrlimit):
    if kind == resource.RLIMIT_AS:
        raise ValueError("current limit exceeds maximum limit")
    allow(kind, limits)
resource.setrlimit = refuse
runpy.run_path({str(convert._PROGRAM)!r}, run_name="__main__")
"""
    command = [sys.executable, "-c", as_on_macos, tmp_path, "60", str(2**33)]
    subprocess.run(command, input=step_box().text().encode(), capture_output=True, check=True)
    assert b"POSITION" in (tmp_path / "0.glb").read_bytes()


@pytest.mark.slow
def test_a_file_on_which_opencascade_never_ends_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(syntax, "_check", lambda code: None)
    monkeypatch.setattr(convert, "BASE_SECONDS", 2)
    (path := tmp_path / "a.step").write_text(step_box().text().replace("20.000000000", "20,0"))
    with pytest.raises(SimrealError, match=r"a.step: .* limit of 2 s"):
        load_mesh(path, None)


def test_a_converter_that_dies_is_an_error_that_names_the_file(tmp_path, monkeypatch):
    (crash := tmp_path / "crash.py").write_text("import os; os.kill(os.getpid(), 9)")
    monkeypatch.setattr(convert, "_PROGRAM", crash)
    with pytest.raises(SimrealError, match=r"a.step: OpenCASCADE failed on it \(exit status -9"):
        load_mesh(step_box().write(tmp_path / "a.step"), None)


def test_a_step_twin_adds_no_class_and_settles_the_unit(tmp_path):
    write_box(tmp_path / "lid.stl", (2, 3, 6))
    for name in ("lid.STEP", "STEP/Lid.step"):
        step_box().write(tmp_path / name)
    with collected() as notes:
        (part,) = open_listed(str(tmp_path), None, Problems()).parts
    assert (part.file.path.name, part.unit, part.diameter_m) == ("lid.stl", "cm", 0.07)
    assert sum(note.startswith("Warning: objects: skipped STEP/Lid.step,") for note in notes) == 1
    assert "as the STEP file beside lid.stl implies" in notes[-1]
