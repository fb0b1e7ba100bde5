import numpy as np
import pytest

from simreal_gen.assets.meshes.load import load_mesh
from simreal_gen.assets.parts.entries import ObjectEntry
from simreal_gen.assets.parts.folders import find_meshes
from simreal_gen.assets.parts.load import OBJECTS, PartRequest, Problems, open_parts
from simreal_gen.core.errors import SimrealError
from tests.assets.mesh_files import (
    GREEN,
    RED,
    area_mm2,
    as_trimesh,
    bounds_mm,
    color_at,
    quadrants,
    warnings_of,
    write_box,
)

pytestmark = pytest.mark.usefixtures("own_cache")
MM = '<unit meter="0.001"/><up_axis>Z_UP</up_axis>'
VERTEX = '<input semantic="VERTEX" source="#v" offset="0"/>'
TRIANGLES = f'<triangles count="2" material="m">{VERTEX}<p>0 1 2 0 2 3</p></triangles>'
SQUARE = '<instance_geometry url="#g"/>'


def source(name, params, rows):
    listed = "".join(f'<param name="{param}" type="float"/>' for param in params)
    accessor = f'<accessor source="#{name}-a" count="{len(rows)}" stride="{len(params)}">{listed}'
    numbers = " ".join(map(str, np.ravel(rows)))
    return (
        f'<source id="{name}"><float_array id="{name}-a">{numbers}</float_array>'
        f"<technique_common>{accessor}</accessor></technique_common></source>"
    )


def document(nodes=f"<node>{SQUARE}</node>", primitives=TRIANGLES, asset=MM, libraries=""):
    """The first four points are a square of 10, and the fifth lies inside it."""
    points = source("p", "XYZ", [(0, 0, 0), (10, 0, 0), (10, 10, 0), (0, 10, 0), (5, 2, 0)])
    return (
        '<COLLADA xmlns="http://www.collada.org/2005/11/COLLADASchema" version="1.4.1">'
        f'<asset>{asset}</asset>{libraries}<library_geometries><geometry id="g"><mesh>{points}'
        f'<vertices id="v"><input semantic="POSITION" source="#p"/></vertices>{primitives}'
        "</mesh></geometry></library_geometries>"
        f'<library_visual_scenes><visual_scene id="s">{nodes}</visual_scene>'
        '</library_visual_scenes><scene><instance_visual_scene url="#s"/></scene></COLLADA>'
    )


def material(shading, params=""):
    effect = f'{params}<technique sid="t"><lambert>{shading}</lambert></technique>'
    return (
        f'<library_effects><effect id="e"><profile_COMMON>{effect}</profile_COMMON></effect>'
        '</library_effects><library_materials><material id="paint"><instance_effect url="#e"/>'
        "</material></library_materials>"
    )


def painted(inputs=""):
    binding = f'<instance_material symbol="m" target="#paint">{inputs}</instance_material>'
    binding = f"<bind_material><technique_common>{binding}</technique_common></bind_material>"
    return f'<instance_geometry url="#g">{binding}</instance_geometry>'


def load(folder, text, encoding="utf-8"):
    text = f'<?xml version="1.0" encoding="{encoding}"?>{text}'
    (folder / "part.dae").write_text(text, encoding)
    return load_mesh(folder / "part.dae", "cm")


def test_a_file_from_another_writer_is_in_metres_and_y_up(tmp_path):
    mesh = load_mesh(write_box(tmp_path / "a.dae", (0.02, 0.03, 0.06)), "mm")
    assert bounds_mm(mesh)[1] == [10, 30, 15]
    assert as_trimesh(mesh).volume == pytest.approx(36000)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    ("axis", "up", "corner"),
    [("X", "x", (-2, -3, 1)), ("Y", "y", (1, -3, 2)), ("Z", "z", (1, 2, 3))],
)
def test_the_stated_unit_and_up_axis_are_used(tmp_path, axis, up, corner, encoding):
    asset = f'<unit meter="0.0254" name="inch"/><up_axis>{axis}_UP</up_axis>'
    node = f"<node><translate>1 2 3</translate>{SQUARE}</node>"
    mesh = load(tmp_path, document(node, asset=asset), encoding)
    assert np.isclose(mesh.vertices, np.multiply(corner, 0.0254)).all(axis=1).any()
    wanted = {"a": PartRequest(tmp_path / "part.dae", ObjectEntry(file=".", up=up))}
    assert open_parts(wanted, tmp_path, OBJECTS, None, Problems())[0].traits.up == (0, 0, 1)


def test_transforms_apply_from_the_last_to_the_first_and_to_instanced_nodes(tmp_path):
    library = f'<library_nodes><node id="n"><scale>3 1 1</scale>{SQUARE}</node></library_nodes>'
    moves = "<matrix>1 0 0 50 0 1 0 0 0 0 1 7 0 0 0 1</matrix><rotate>0 0 2 90</rotate>"
    mesh = load(
        tmp_path, document(f'<node>{moves}<instance_node url="#n"/></node>', libraries=library)
    )
    assert bounds_mm(mesh) == [[40, 0, 7], [50, 30, 7]]


@pytest.mark.parametrize(
    ("tag", "content", "area"),
    [
        ("polylist", "<vcount>5</vcount><p>0 1 2 4 3</p>", 60),
        ("polygons", "<p>0 1 2 4 3</p>", 60),
        ("tristrips", "<p>0 1 3 2</p>", 100),
        ("trifans", "<p>0 1 2 3</p>", 100),
    ],
)
def test_every_kind_of_surface_is_read_and_keeps_its_notches(tmp_path, tag, content, area):
    lines = f'<lines count="1">{VERTEX}<p>0 1</p></lines>'
    mesh = load(tmp_path, document(primitives=f'<{tag} count="1">{VERTEX}{content}</{tag}>{lines}'))
    assert area_mm2(mesh) == pytest.approx(area)


@pytest.mark.parametrize(("tool", "color"), [("Blender 2.93", (124, 0, 255)), ("", (51, 0, 255))])
def test_a_diffuse_colour_is_linear_only_from_blender(tmp_path, tool, color):
    asset = f"<contributor><authoring_tool>{tool}</authoring_tool></contributor>{MM}"
    library = material("<diffuse><color>0.2 0 1 1</color></diffuse>")
    mesh = load(tmp_path, document(f"<node>{painted()}</node>", asset=asset, libraries=library))
    assert color_at(mesh, (5, 4, 0)) == color


def test_vertex_colours_are_read(tmp_path):
    inputs = VERTEX + '<input semantic="COLOR" source="#c" offset="1"/>'
    triangles = f'<triangles count="2">{inputs}<p>0 0 1 0 2 0 0 1 2 1 3 1</p></triangles>'
    mesh = load(tmp_path, document(primitives=source("c", "RGB", np.eye(3)) + triangles))
    assert [color_at(mesh, spot) for spot in [(8, 2, 0), (2, 8, 0)]] == [RED, GREEN]


def test_a_texture_follows_its_bound_coordinates_and_its_sampler(tmp_path):
    quadrants().save(tmp_path / "my map.png")
    image = '<image id="i"><init_from>file:///C:/maps/my%20map.png</init_from></image>'
    params = '<newparam sid="a"><surface type="2D"><init_from>i</init_from></surface></newparam>'
    params += '<newparam sid="b"><sampler2D><source>a</source><wrap_s>CLAMP</wrap_s></sampler2D>'
    library = f"<library_images>{image}</library_images>"
    library += material(
        '<diffuse><texture texture="b" texcoord="UV"/></diffuse>', params + "</newparam>"
    )
    sets = source("t0", "ST", np.zeros((4, 2))) + source(
        "t1", "ST", [(0, 0), (2, 0), (2, 1), (0, 1)]
    )
    inputs = [f'<input semantic="TEXCOORD" source="#t{n}" offset="0" set="{n}"/>' for n in (0, 1)]
    node = painted('<bind_vertex_input semantic="UV" input_semantic="TEXCOORD" input_set="1"/>')
    primitives = sets + TRIANGLES.replace(VERTEX, VERTEX + "".join(inputs))
    mesh = load(tmp_path, document(f"<node>{node}</node>", primitives, libraries=library))
    assert [color_at(mesh, (x, 8, 0)) for x in (1, 4, 6, 9)] == [RED, GREEN, GREEN, GREEN]


@pytest.mark.parametrize(
    ("shading", "visibility", "side"),
    [
        ("", "0.000000", 10),
        ("", "1", 90),
        ('<transparent opaque="A_ONE"><color>1 1 1 0</color></transparent>', "1", 10),
        ("<transparency><float>0</float></transparency>", "1", 10),
        ("<transparency><float>0.5</float></transparency>", "1", 90),
        ('<transparent opaque="RGB_ZERO"><color>0 0 0 0</color></transparent>', "1", 90),
    ],
)
def test_hidden_nodes_and_fully_transparent_materials_are_no_part(
    tmp_path, shading, visibility, side
):
    extra = (
        f'<extra><technique profile="FCOLLADA"><visibility>{visibility}</visibility></technique>'
    )
    nodes = f"<node>{SQUARE}</node><node><scale>9 9 9</scale>{painted()}{extra}</extra></node>"
    assert bounds_mm(load(tmp_path, document(nodes, libraries=material(shading))))[1][0] == side


def test_a_lost_material_or_camera_does_not_cost_the_part(tmp_path):
    camera = '<node><lookat>0 0 9 0 0 0 0 1 0</lookat><instance_camera url="#gone"/></node>'
    assert len(load(tmp_path, document(f"<node>{painted()}</node>{camera}")).faces) == 2
    assert "the material paint cannot be read" in warnings_of(tmp_path / "part.dae")


def beside_a_square(content):
    return document(f"<node>{SQUARE}</node><node>{content}</node>")


HOLED = f'<polygons count="1">{VERTEX}<ph><p>0 1 2 3</p><h>0 1 4</h></ph></polygons>'
LOOP = '<library_nodes><node id="n"><instance_node url="#n"/></node></library_nodes>'
BAD_FILES = {
    "mesh lid.dae#g": beside_a_square('<instance_geometry url="lid.dae#g"/>'),
    "instance_node": beside_a_square('<instance_node url="lid.dae#n"/>'),
    "translate": beside_a_square(f"<translate>1 2</translate>{SQUARE}"),
    "skew": beside_a_square(f"<skew>45 0 1 0 1 0 0</skew><node>{SQUARE}</node>"),
    "skinned": beside_a_square('<instance_controller url="#c"/>'),
    "unit or an up axis of its own": beside_a_square(f'<asset><unit meter="1"/></asset>{SQUARE}'),
    "polygon with holes": document(primitives=TRIANGLES + HOLED),
    "as many as it counts": document().replace('count="2"', 'count="3"'),
    "does not exist": document().replace("0 2 3</p>", "0 2 -1</p>"),
    "offset": document().replace('stride="3"', 'stride="3" offset="3"'),
    "NaN": document().replace("10 10", "10 NaN"),
    "decimal commas": document().replace("10 10", "10 10,5"),
    "not valid XML": document()[:-50],
    "XML entities": '<!DOCTYPE COLLADA [<!ENTITY a "b">]>' + document(),
    "#n not found": document(libraries=LOOP),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_file_that_can_be_read_only_in_part_is_an_error(tmp_path, cause):
    with pytest.raises(SimrealError, match=f"part.dae.*{cause}"):
        load(tmp_path, BAD_FILES[cause])


def test_a_part_that_also_comes_as_collada_or_3mf_stays_one_class(tmp_path):
    names = "collision/link.stl visual/link.dae print/link.3mf cad/lid.stp print/lid.3mf base.dae"
    for name in names.split():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    found = find_meshes(str(tmp_path), "objects")
    assert [path.name for path in found.values()] == ["base.dae", "lid.stp", "link.stl"]
