import re

import numpy as np
import pytest

from simreal_gen.assets.formats import step
from simreal_gen.assets.listed import open_listed
from simreal_gen.assets.meshes import load_mesh, open_mesh
from simreal_gen.assets.objects import Problems
from simreal_gen.core.errors import SimrealError
from tests.assets.mesh_files import as_trimesh, color_at, write_box
from tests.assets.step_files import Step, step_box

BOX = np.array([[0, 0, 0], [0.02, 0.03, 0.06]])


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SIMREAL_CACHE", str(tmp_path / ".cache"))


@pytest.mark.parametrize(("unit", "metres"), [("mm", 1e-3), ("cm", 1e-2), ("m", 1), ("in", 0.0254)])
def test_row_02_step_has_its_own_unit_and_keeps_its_axes(tmp_path, unit, metres):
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
        (lambda text: re.sub(r"#\d+=.*\n", "", text), "no solid|no triangles"),
    ],
)
def test_a_damaged_step_file_is_an_error_with_its_cause(tmp_path, damage, cause, capfd):
    (path := tmp_path / "part.step").write_text(damage(step_box().text()))
    with pytest.raises(SimrealError, match=f"part.step: .*({cause})"):
        load_mesh(path, None)
    assert capfd.readouterr() == ("", "")


def test_a_face_that_is_lost_gets_a_warning(tmp_path):
    (path := tmp_path / "a.step").write_text(re.sub(r"#20=.*\n", "", step_box().text()))
    assert "no face is missing" in open_mesh(path).warnings[0]


@pytest.mark.slow
def test_a_file_on_which_opencascade_never_ends_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(step, "_check", lambda code, warn: None)
    monkeypatch.setattr(step, "BASE_SECONDS", 2)
    (path := tmp_path / "a.step").write_text(step_box().text().replace("20.000000000", "20,0"))
    with pytest.raises(SimrealError, match=r"a.step: .* limit of 2 s"):
        load_mesh(path, None)


def test_a_converter_that_dies_is_an_error_that_names_the_file(tmp_path, monkeypatch):
    (crash := tmp_path / "crash.py").write_text("import os; os.kill(os.getpid(), 9)")
    monkeypatch.setattr(step, "_PROGRAM", crash)
    with pytest.raises(SimrealError, match=r"a.step: OpenCASCADE failed on it \(exit status -9"):
        load_mesh(step_box().write(tmp_path / "a.step"), None)


def test_a_step_twin_adds_no_class_and_settles_the_unit(tmp_path):
    write_box(tmp_path / "lid.stl", (2, 3, 6))
    for name in ("lid.STEP", "STEP/Lid.step"):
        step_box().write(tmp_path / name)
    (part,) = open_listed(str(tmp_path), None, (notes := []).append, Problems()).parts
    assert (part.file.path.name, part.unit, part.diameter_m) == ("lid.stl", "cm", 0.07)
    assert sum(note.startswith("Warning: objects: skipped STEP/Lid.step,") for note in notes) == 1
    assert "as the STEP file beside lid.stl implies" in notes[-1]
