"""What a STEP file marks as unseen or auxiliary is no part of the object."""

import numpy as np
import pytest

from simreal_gen.assets.meshes.load import load_mesh, open_mesh
from simreal_gen.core.errors import SimrealError
from tests.assets.mesh_files import as_trimesh, color_at
from tests.assets.step_files import Step

RED, BLUE = (200, 30, 10), (0, 0, 255)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SIMREAL_CACHE", str(tmp_path / ".cache"))


def cubes(file, folder):
    """Where along x, in mm, the cubes of 10 mm begin."""
    mesh = load_mesh(file.write(folder / "a.step"), None)
    sides = np.unique(np.rint(mesh.vertices[:, 0] * 1000))
    assert as_trimesh(mesh).volume == pytest.approx(500 * len(sides), rel=1e-4)
    return sides[::2].tolist()


def layer(file, *items):
    return file.add(f"PRESENTATION_LAYER_ASSIGNMENT('aids','',({','.join(items)}))")


def saved_view(file, *items):
    camera = file.add(f"CAMERA_MODEL_D3('',{file.frame()},$)")
    return file.shape(camera, *items, kind="DRAUGHTING_MODEL")


def in_context(file, item, *steps):
    assignment = file.add(f"PRESENTATION_STYLE_ASSIGNMENT(({file.style()}))")
    base = file.styled(item, "NULL_STYLE(.NULL.)")
    kind = "CONTEXT_DEPENDENT_OVER_RIDING_STYLED_ITEM"
    return file.add(f"{kind}('',({assignment}),{item},{base},({','.join(steps)}))")


def by_context(file, item, owner):
    shape = file.shape(file.frame())
    file.add(f"SHAPE_DEFINITION_REPRESENTATION({owner},{shape})")
    assignment = f"PRESENTATION_STYLE_BY_CONTEXT(({file.style()}),{shape})"
    return file.chain(assignment, f"STYLED_ITEM('',({{}}),{item})")


HIDING = {
    "styled item": lambda f, solid, shape: f.hide(f.paint(solid)),
    "null style": lambda f, solid, shape: f.hide(f.styled(solid, "NULL_STYLE(.NULL.)")),
    "shell": lambda f, solid, shape: f.hide(f.paint(f.shell)),
    "every face": lambda f, solid, shape: f.hide(*map(f.paint, f.faces)),
    "layer": lambda f, solid, shape: f.hide(layer(f, solid)),
    "layer of styles": lambda f, solid, shape: f.hide(layer(f, f.paint(solid))),
    "representation": lambda f, solid, shape: f.hide(shape),
    "styled representation": lambda f, solid, shape: f.hide(f.paint(shape)),
    "presentation": lambda f, solid, shape: f.paint(solid) and f.hide(f.presentation),
    "in the presentation": lambda f, solid, shape: f.add(
        f"CONTEXT_DEPENDENT_INVISIBILITY(({f.paint(solid)}),{f.presentation})"
    ),
    "transparent": lambda f, solid, shape: f.paint(solid, transparency=1),
}
NOT_HIDING = {
    "shown layer": lambda f, solid, shape: layer(f, solid),
    "null style": lambda f, solid, shape: f.styled(solid, "NULL_STYLE(.NULL.)"),
    "translucent": lambda f, solid, shape: f.paint(solid, transparency=0.9),
    "one face": lambda f, solid, shape: f.hide(f.paint(f.faces[0])),
    "style of a view": lambda f, solid, shape: saved_view(f, s := f.styled(solid)) and f.hide(s),
    "in a view": lambda f, solid, shape: f.add(
        f"CONTEXT_DEPENDENT_INVISIBILITY(({f.paint(solid)}),{saved_view(f)})"
    ),
}


def two_bodies(mark):
    file = Step()
    _, main, _ = file.box((10, 10, 10))
    shape = file.shape(solid := file.solid((10, 10, 10), (100, 0, 0)))
    file.add(f"SHAPE_REPRESENTATION_RELATIONSHIP('','',{main},{shape})")
    mark(file, solid, shape)
    return file


@pytest.mark.parametrize("how", HIDING)
def test_a_hidden_body_is_left_out_and_the_run_says_so(tmp_path, how):
    assert cubes(two_bodies(HIDING[how]), tmp_path) == [0]
    assert "hidden" in open_mesh(tmp_path / "a.step").warnings[0]


@pytest.mark.parametrize("how", NOT_HIDING)
def test_a_body_that_is_there_stays_whole(tmp_path, how):
    assert cubes(two_bodies(NOT_HIDING[how]), tmp_path) == [0, 100]
    assert not open_mesh(tmp_path / "a.step").warnings


def test_a_hidden_face_of_a_surface_goes_alone(tmp_path):
    file = Step()
    faces = [file.face([(x, 0, 0), (x + 10, 0, 0), (x, 10, 5)]) for x in (0, 10, 20)]
    shell = f"OPEN_SHELL('',({','.join(faces)}))"
    file.part(file.chain(shell, "SHELL_BASED_SURFACE_MODEL('',({}))"))
    file.hide(layer(file, faces[0], faces[2]))
    mesh = load_mesh(file.write(tmp_path / "a.step"), None)
    assert mesh.bounds[:, 0] == pytest.approx([0.01, 0.02])


def test_supplemental_geometry_datum_areas_and_raw_stock_are_left_out(tmp_path):
    file = Step()
    product, main, _ = file.box((10, 10, 10))
    far = [file.solid((10, 10, 10), (100 * n, 0, 0)) for n in range(1, 5)]
    aids = file.shape(far[0], kind="CONSTRUCTIVE_GEOMETRY_REPRESENTATION")
    file.add(f"CONSTRUCTIVE_GEOMETRY_REPRESENTATION_RELATIONSHIP('','',{main},{aids})")
    subset = file.shape(far[1], name="supplemental geometry subset")
    file.add(f"SHAPE_REPRESENTATION_RELATIONSHIP('','',{main},{subset})")
    file.chain(
        f"PRODUCT_DEFINITION_SHAPE('','',{product})",
        "SHAPE_ASPECT('','',{},.F.)",
        "PROPERTY_DEFINITION('','',{})",
        f"SHAPE_DEFINITION_REPRESENTATION({{}},{file.shape(far[2])})",
    )
    file.add(f"MAKE_FROM_USAGE_OPTION('','','',{product},{file.part(far[3])[0]},1,'',$)")
    assert cubes(file, tmp_path) == [0]


def nested():
    """Two pairs of one red cube: at 0 and 20, and at 100 and 120."""
    file = Step()
    file.paint(solid := file.solid((10, 10, 10)), RED)
    cube = file.part(solid)
    pair = file.assembly((cube, file.frame()), (cube, file.frame((20, 0, 0))))
    file.assembly((pair, file.frame()), (pair, file.frame((100, 0, 0))))
    return file, solid


def higher_use(file, solid):
    kind = "SPECIFIED_HIGHER_USAGE_OCCURRENCE"
    use = f"{kind}('','','',$,$,$,{file.uses[3][0]},{file.uses[1][0]})"
    return by_context(file, solid, file.chain(use, "PRODUCT_DEFINITION_SHAPE('','',{})"))


@pytest.mark.parametrize(
    ("mark", "left"),
    [
        (lambda f, solid: in_context(f, solid, f.uses[1][2]), [0, 100]),
        (lambda f, solid: in_context(f, solid, f.uses[3][2], f.uses[1][2]), [0, 20, 100]),
        (lambda f, solid: in_context(f, f.frame(), f.uses[2][2]), [100, 120]),
        (lambda f, solid: by_context(f, solid, f.uses[0][1]), [20, 120]),
        (higher_use, [0, 20, 100]),
        (lambda f, solid: f.uses[3][0], [0, 20]),
    ],
)
def test_a_hidden_occurrence_goes_and_the_parts_others_stay(tmp_path, mark, left):
    file, solid = nested()
    file.hide(mark(file, solid))
    assert cubes(file, tmp_path) == left


def test_an_occurrence_has_its_own_colour(tmp_path):
    file, solid = nested()
    in_context(file, solid, file.uses[3][2], file.uses[1][2])
    mesh = load_mesh(file.write(tmp_path / "a.step"), None)
    assert [color_at(mesh, (x + 4, 3, 10)) for x in (0, 20, 100, 120)] == [RED, RED, RED, BLUE]


def test_a_file_that_hides_everything_is_refused(tmp_path):
    file, solid = nested()
    file.hide(file.paint(solid))
    with pytest.raises(SimrealError, match=r"a.step: all of it is marked as hidden"):
        cubes(file, tmp_path)
