"""STEP assemblies whose members are in other files."""

import gzip

import pytest

from simreal_gen.assets.meshes.companions import find_companions
from simreal_gen.assets.meshes.load import load_mesh, open_mesh
from simreal_gen.core.errors import SimrealError
from tests.assets.mesh_files import color_at
from tests.assets.step_files import Step, step_box


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SIMREAL_CACHE", str(tmp_path / ".cache"))


def holding(name, at=(0, 0, 0), unit="mm"):
    file = Step(unit)
    file.assembly((file.elsewhere(name), file.frame(at)))
    return file


def test_members_at_any_depth_are_placed_and_belong_to_the_file(tmp_path):
    whole = holding("sub/pair.stp", (1, 0, 0), "in").write(tmp_path / "whole.stp")
    pair = holding("cube.stp", (0, 5, 0)).write(tmp_path / "sub/pair.stp")
    cube = step_box((1, 1, 1), "cm", color=(200, 30, 10)).write(tmp_path / "sub/cube.stp")
    mesh = load_mesh(whole, None)
    assert mesh.bounds.ravel() * 1000 == pytest.approx([25.4, 5, 0, 35.4, 15, 10], abs=1e-3)
    assert color_at(mesh, (30, 9, 10)) == (200, 30, 10)
    assert set(find_companions(whole, whole.read_bytes()).files.values()) == {pair, cube}
    step_box((1, 1, 2), "cm").write(cube)
    assert open_mesh(whole).size == pytest.approx([0.01, 0.01, 0.02])


@pytest.mark.parametrize(
    ("written", "stored"),
    [
        (r"C:\\CAD\\LID.STP", "lid.stp"),
        (r"Geh\X2\00E4\X0\use ''A''.stp", "Gehäuse 'A'.stp"),
        ("lid.stp", "lid.stpZ"),
    ],
)
def test_a_member_is_found_as_another_machine_names_it(tmp_path, written, stored):
    data = step_box().text().encode()
    (tmp_path / stored).write_bytes(gzip.compress(data) if stored.endswith("Z") else data)
    assert open_mesh(holding(written).write(tmp_path / "a.stp")).diameter == pytest.approx(0.07)


def test_ap203_names_a_members_file_in_its_definition(tmp_path):
    step_box().write(tmp_path / "lid.stp")
    file = Step()
    member = file.part()
    document = file.chain("DOCUMENT_TYPE('cad_filename')", "DOCUMENT('','lid.stp','',{})")
    at = int(member[0][1:]) - 1
    line = file.lines[at].replace("DEFINITION(", "DEFINITION_WITH_ASSOCIATED_DOCUMENTS(")
    file.lines[at] = line.replace(");", f",({document}));")
    file.assembly((member, file.frame()))
    assert open_mesh(file.write(tmp_path / "a.stp")).diameter == pytest.approx(0.07)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("gone.stp", "other files, and gone.stp is missing"),
        ("lid.CATPart", "other files, and lid.CATPart is no STEP file"),
        ("back.stp", "a.stp cannot be read: it is a member of itself"),
        ("cut.stp", "cut.stp cannot be read: it is cut short"),
        ("bare.stp", "only one of it and a.stp states a unit"),
    ],
)
def test_an_assembly_is_never_read_without_one_of_its_members(tmp_path, name, cause):
    holding("a.stp").write(tmp_path / "back.stp")
    step_box(unit=None).write(tmp_path / "bare.stp")
    (tmp_path / "cut.stp").write_text(step_box().text()[:900])
    file = Step()
    file.assembly((file.box((9, 9, 9)), file.frame()), (file.elsewhere(name), file.frame()))
    with pytest.raises(SimrealError, match=cause):
        open_mesh(file.write(tmp_path / "a.stp"))


def test_a_hidden_member_and_a_data_sheet_need_no_file(tmp_path):
    file = Step()
    members = file.box((2, 3, 6)), file.elsewhere("gone.stp"), file.elsewhere("glue.pdf")
    file.assembly(*((member, file.frame()) for member in members))
    file.hide(members[1][1])
    assert open_mesh(file.write(tmp_path / "a.stp")).diameter == pytest.approx(0.007)
