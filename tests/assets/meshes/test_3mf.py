import io
import zipfile

import numpy as np
import pytest
import trimesh

from simreal_gen.assets.meshes import threemf
from simreal_gen.assets.meshes.load import load_mesh
from simreal_gen.core.errors import SimrealError
from tests.assets.mesh_files import (
    BLUE,
    GREEN,
    RED,
    WHITE,
    as_trimesh,
    bounds_mm,
    color_at,
    quadrants,
    warnings_of,
)

pytestmark = pytest.mark.usefixtures("own_cache")
SCHEMAS = "http://schemas.microsoft.com/3dmanufacturing"
BOX = trimesh.creation.box(bounds=[(0, 0, 0), (1, 2, 3)])
CORNERS = [(0, 0, 0), (10, 0, 0), (10, 10, 0), (0, 10, 0)]
ITEM = '<item objectid="1"/>'


def solid(number=1, keys="", points=BOX.vertices, faces=BOX.faces, looks=None):
    vertices = "".join('<vertex x="{}" y="{}" z="{}"/>'.format(*point) for point in points)
    pairs = zip(faces, looks or [""] * len(faces), strict=True)
    rows = "".join('<triangle v1="{}" v2="{}" v3="{}" {}/>'.format(*f, look) for f, look in pairs)
    mesh = f"<mesh><vertices>{vertices}</vertices><triangles>{rows}</triangles></mesh>"
    return f'<object id="{number}" {keys}>{mesh}</object>'


def group(number, *components):
    links = "".join(f"<component {keys}/>" for keys in components)
    return f'<object id="{number}"><components>{links}</components></object>'


def model(resources, build=ITEM, keys=""):
    spaces = f'xmlns="{SCHEMAS}/core/2015/02" xmlns:q="{SCHEMAS}/production/2015/06" '
    spaces += f'xmlns:m="{SCHEMAS}/material/2015/02" xmlns:b="{SCHEMAS}/beamlattice/2017/02"'
    return (
        f"<model {spaces} {keys}><resources>{resources}</resources><build>{build}</build></model>"
    )


def load(folder, root, others=()):
    link = f'<Relationship Target="/3D/My%20Part.model" Type="{SCHEMAS}/2013/01/3dmodel"/>'
    files = {"_rels/.rels": f"<Relationships>{link}</Relationships>", "3D/my part.model": root}
    with zipfile.ZipFile(folder / "part.3mf", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in (files | dict(others)).items():
            archive.writestr(name, content)
    return load_mesh(folder / "part.3mf", "cm")


@pytest.mark.parametrize(
    ("unit", "scale", "mm"),
    [
        ("", 1, 1),
        ("micron", 5000, 5),
        ("centimeter", 1, 10),
        ("inch", 1, 25.4),
        ("foot", 1, 304.8),
        ("meter", 1, 1000),
    ],
)
def test_a_part_has_the_unit_that_its_file_states(tmp_path, unit, scale, mm):
    root = model(solid(points=BOX.vertices * scale), keys=unit and f'unit="{unit}"')
    assert bounds_mm(load(tmp_path, root))[1] == pytest.approx([mm, 2 * mm, 3 * mm])


def test_the_build_places_components_from_other_model_files(tmp_path):
    turned = 'objectid="1" q:path="/3D/Objects/a.model" transform="0 1 0 -1 0 0 0 0 1 0 0 5"'
    build = '<item objectid="2" transform="-1 0 0 0 1 0 0 0 1 100 0 0"/>'
    build += '<item objectid="1" q:path="/3D/Objects/a.model"/>'
    unbuilt = solid(1, points=BOX.vertices * 999)
    root = model(unbuilt + group(2, turned), build, 'requiredextensions="q"')
    mesh = load(tmp_path, root, {"3D/Objects/a.model": model(solid(), "", 'unit="centimeter"')})
    assert bounds_mm(mesh) == [[0, 0, 0], [120, 20, 35]]
    assert as_trimesh(mesh).volume == pytest.approx(2 * 6000)


@pytest.mark.parametrize(
    ("keys", "item", "notes"),
    [
        ('type="support"', "", ""),
        ('type="solidsupport"', "", ""),
        ('type="other"', "", ""),
        ("", 'printable="0"', ""),
        ("", "", '<object id="3"><part id="1"/><part id="2" subtype="modifier_part"/></object>'),
    ],
)
def test_supports_and_modifiers_are_no_part(tmp_path, keys, item, notes):
    resources = (
        solid() + solid(2, f'name="aid" {keys}', BOX.vertices * 9) + group(3, 'objectid="2"')
    )
    root = model(resources, f'{ITEM}<item objectid="3" {item}/>')
    mesh = load(tmp_path, root, {"Metadata/model_settings.config": f"<config>{notes}</config>"})
    assert bounds_mm(mesh)[1] == [1, 2, 3]
    assert "left out" in warnings_of(tmp_path / "part.3mf")


def test_prusaslicer_s_blockers_are_left_out_and_its_negative_volumes_refused(tmp_path):
    both = BOX + BOX.copy().apply_scale(9)
    root = model(solid(points=both.vertices, faces=both.faces))

    def notes(kind):
        volume = f'<volume firstid="12" lastid="23"><metadata key="volume_type" value="{kind}"/>'
        text = f'<config><object id="1">{volume}</volume></object></config>'
        return {"Metadata/Slic3r_PE_model.config": text}

    assert bounds_mm(load(tmp_path, root, notes("ModelPart")))[1] == [9, 18, 27]
    assert bounds_mm(load(tmp_path, root, notes("SupportBlocker")))[1] == [1, 2, 3]
    with pytest.raises(SimrealError, match="negative volume"):
        load(tmp_path, root, notes("NegativeVolume"))


def test_a_triangle_has_its_own_colours_or_its_object_s(tmp_path):
    colors = '<basematerials id="7"><base displaycolor="#000000"/><base displaycolor="#33FF0000"/>'
    colors += '</basematerials><m:colorgroup id="8"><m:color color="#FF0000"/>'
    colors += '<m:color color="#0000ff"/></m:colorgroup>'
    looks = ["", 'pid="8" p1="0" p2="0" p3="1"']
    square = solid(1, 'pid="7" pindex="1"', CORNERS, [(0, 1, 2), (0, 2, 3)], looks)
    mesh = load(tmp_path, model(colors + square))
    spots = [(8, 2, 0), (5, 5.001, 0), (0, 10, 0)]
    assert [color_at(mesh, spot) for spot in spots] == [(51, 255, 0), RED, BLUE]


def test_a_texture_follows_its_tile_style(tmp_path):
    quadrants().save(png := io.BytesIO(), "png")
    uv = "".join(f'<m:tex2coord u="{x / 5}" v="{y / 10}"/>' for x, y, _ in CORNERS)
    texture = '<m:texture2d id="7" path="/3D/map.png" tilestyleu="mirror"/>'
    texture += f'<m:texture2dgroup id="8" texid="7">{uv}</m:texture2dgroup>'
    faces = [(0, 1, 2), (0, 2, 3)]
    looks = ['pid="8" p1="{}" p2="{}" p3="{}"'.format(*face) for face in faces]
    root = model(texture + solid(1, "", CORNERS, faces, looks))
    mesh = load(tmp_path, root, {"3D/map.png": png.getvalue()})
    assert [color_at(mesh, (x, 8, 0)) for x in (1, 4, 6, 9)] == [RED, GREEN, GREEN, RED]
    assert color_at(mesh, (4, 2, 0)) == WHITE


DOUBLING = "".join(group(n + 1, *[f'objectid="{n}"'] * 2) for n in range(1, 40))
BAD_FILES = {
    "beamlattice/2017/02": model(solid(), keys='requiredextensions="b"'),
    "<beamlattice>": model(solid().replace("</mesh>", "<b:beamlattice/></mesh>")),
    "lacks the resource 5": model(
        solid() + group(2, 'objectid="5"'), ITEM + '<item objectid="2"/>'
    ),
    "lacks 3d/gone.model": model(solid(), ITEM + '<item objectid="1" q:path="/3D/gone.model"/>'),
    "vertex that does not exist": model(solid(faces=BOX.faces - 1)),
    "NaN": model(solid(points=BOX.vertices * np.nan)),
    "decimal commas": model(solid().replace(".0", ",5")),
    "unit 'yard'": model(solid(), keys='unit="yard"'),
    "not valid XML": model(solid())[:-30],
    "XML entities": '<!DOCTYPE model [<!ENTITY a "b">]>' + model(solid()),
    "nested over 100 deep": model(group(1, 'objectid="1"')),
    "number over 100,000": model(solid() + DOUBLING, '<item objectid="40"/>'),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_file_that_can_be_read_only_in_part_is_an_error(tmp_path, cause):
    with pytest.raises(SimrealError, match=f"part.3mf: .*{cause}"):
        load(tmp_path, BAD_FILES[cause])


def test_an_archive_is_not_unpacked_beyond_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(threemf, "MAX_FILE_BYTES", 2**20)
    with pytest.raises(SimrealError, match="unpacks to over the limit of 1 MB"):
        load(tmp_path, model(solid()) + " " * 2**20)


def test_an_archive_that_is_cut_short_is_an_error(tmp_path):
    load(tmp_path, model(solid()))
    (tmp_path / "cut.3mf").write_bytes((tmp_path / "part.3mf").read_bytes()[:-40])
    with pytest.raises(SimrealError, match=r"cut.3mf: .*cut short"):
        load_mesh(tmp_path / "cut.3mf", None)
