import json
import re
import sys

import numpy as np
import pytest
import trimesh
from PIL import Image

import simreal_gen
from simreal_gen.assets.meshes.load import load_mesh
from simreal_gen.assets.meshes.prepare import surface_state
from simreal_gen.cli.main import main
from simreal_gen.core.errors import SimrealError
from simreal_gen.reports.inspection import SIDE_PX, thumbnail
from tests.assets.mesh_files import write_box, write_textured_square
from tests.pipelines import runs


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def page_of(tmp_path):
    page = (tmp_path / "out/inspect.html").read_text()
    assert not re.search(r'(src|href)="(?!data:)', page)
    return page


def test_parts_are_listed_with_sizes_pictures_and_warnings(tmp_path):
    write_box(tmp_path / "cad/<b>cône.stl")
    (write_textured_square(tmp_path / "cad/tile").parent / "map.png").unlink()
    result = simreal_gen.inspect(objects="cad", unit="cm")
    assert result.classes == {1: "<b>cône", 2: "tile"}
    assert result.sizes_mm == {"<b>cône": (200, 300, 600), "tile": (100, 100, 0)}
    assert re.search(r"1 +<b>cône +200 x 300 x 600 +cm +12 ", str(result))
    assert "map.png is missing" in result.warnings[0]
    page = page_of(tmp_path)
    assert page.count("<img") == 2 and "&lt;b&gt;cône" in page and "map.png is missing" in page


def test_bad_files_do_not_hide_the_good_ones_but_fail_the_command(tmp_path, capsys):
    write_box(tmp_path / "cad/good.glb", (0.02, 0.03, 0.06))
    write_box(tmp_path / "cad/unclear.stl")
    (tmp_path / "cad/cut.step").write_text("ISO-10303-21;\nHEADER;")
    (tmp_path / "cad/nan.obj").write_text("v nan 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n")
    assert main(["inspect", "objects=cad"]) == 1
    said, page = capsys.readouterr().err, page_of(tmp_path)
    for text in ("20 x 60 x 30", "cut short", "NaN", "unit=in  508 x 762 x 1,524 mm"):
        assert text in said and text in page
    assert page.count("<img") == 2


def test_an_objects_file_shows_its_fixtures_and_each_bad_entry(tmp_path):
    write_box(tmp_path / "a.stl")
    text = "unit: mm\nobjects: [{file: a.stl, id: 9, material: stel, mass_kg: 2}, lost.stl]\n"
    (tmp_path / "a.yml").write_text(text + "fixtures: [{box_m: [1, 2, 3], name: post}]")
    with pytest.raises(SimrealError, match=r"(?s)9 +a +20 x 30 x 60.*lost.stl.*'stel'"):
        simreal_gen.inspect(objects="a.yml")
    assert all(text in page_of(tmp_path) for text in ("2 kg", "post", "1,000 x 2,000 x 3,000 mm"))


def test_a_thumbnail_has_the_up_axis_up_and_the_meshs_colours(tmp_path):
    cone = trimesh.creation.cone(10, 60)
    cone.visual.vertex_colors = (255, 0, 0, 255)
    cone.export(tmp_path / "cone.ply")
    mesh = load_mesh(tmp_path / "cone.ply", "mm")
    for up, wider_below in (((0, 0, 1), True), ((0, 0, -1), False)):
        picture = thumbnail(mesh, up)[:, :SIDE_PX]
        above, below = np.split(picture[..., 3] > 0, 2)
        assert (below.sum() > above.sum()) == wider_below
        assert picture[..., 0].max() > 150 and not picture[..., 1:3].any()


@pytest.mark.parametrize(
    ("faces", "state"),
    [(np.s_[:], "closed"), (np.s_[1:], "open"), (np.s_[:, ::-1], "inside out")],
)
def test_the_state_of_a_surface_is_told(tmp_path, faces, state):
    box = trimesh.creation.box((20, 30, 60))
    trimesh.Trimesh(box.vertices, box.faces[faces]).export(tmp_path / "a.stl")
    assert surface_state(load_mesh(tmp_path / "a.stl", "mm")) == state


@pytest.fixture
def coco(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    noise = np.random.default_rng(0).integers(0, 255, (48, 64, 3), np.uint8)
    images = [{"id": n, "file_name": f"{n}.png", "width": 64, "height": 48} for n in range(3)]
    for image in images:
        Image.fromarray(noise).save(folder / image["file_name"])
    boxes = [(0, [4, 4, 20, 10]), (0, [4, 4, 20, 10]), (1, [30, 20, 2, 2])]
    labels = [
        {"id": n, "image_id": image, "category_id": 0, "bbox": [x, y, w, h]}
        | {"segmentation": [[x, y, x + w, y, x + w, y + h, x, y + h]]}
        for n, (image, (x, y, w, h)) in enumerate(boxes)
    ]
    classes = [{"id": 0, "name": "écrou"}, {"id": 1, "name": "bolt"}]
    content = {"images": images, "annotations": labels, "categories": classes}
    (folder / "annotations.json").write_text(json.dumps(content))
    return folder


def test_photos_are_counted_and_doubtful_labels_named(tmp_path, coco):
    result = simreal_gen.inspect(real=coco)
    assert result.classes == {0: "écrou", 1: "bolt"}
    for text in ("3 images, 2 classes, 3 instances", "64 x 48 (3)", "masks", "no objects: 1"):
        assert text in str(result)
    assert [text.rpartition(": ")[2] for text in result.warnings] == ["bolt.", "1.png.", "0.png."]
    assert page_of(tmp_path).count("<img") == 3


@pytest.mark.parametrize(
    ("name", "kept", "pictures"), [("1.png", 0.5, 2), ("1.png", 0, 2), ("annotations.json", 0.9, 3)]
)
def test_a_bad_photo_or_label_file_does_not_hide_the_rest(tmp_path, coco, name, kept, pictures):
    data = (coco / name).read_bytes()
    (coco / name).write_bytes(data[: int(kept * len(data))])
    with pytest.raises(SimrealError, match=f"Error: .*{name}"):
        simreal_gen.inspect(real=coco)
    assert page_of(tmp_path).count("<img") == pictures


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "either objects=PATH or real=PATH"),
        ("objects=nowhere", "no such file"),
        ("real=nowhere", "does not exist"),
        ("real=. unit=mm", "are for objects="),
        ("objects=. out=mine.html", "did not write it"),
    ],
)
def test_a_mistake_writes_nothing(tmp_path, capsys, line, message):
    (tmp_path / "mine.html").write_text("mine")
    assert main(["inspect", *line.split()]) == 1
    assert message in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.slow
def test_inspect_needs_no_ray_torch_or_physics(tmp_path, coco):
    write_box(tmp_path / "a.stl")
    script = "import sys, simreal_gen as s; s.inspect(objects='a.stl', unit='mm'); "
    script += "s.inspect(real='photos'); print(*sys.modules)"
    loaded = set(runs.finish([sys.executable, "-c", script]).stdout.split())
    assert "simreal_gen.reports.inspection" in loaded and not loaded & {"ray", "torch", "mujoco"}


def test_symmetries_the_frame_and_twins_in_size_are_shown(tmp_path):
    (tmp_path / "cad").mkdir()
    for name, scale in (("small", 1), ("large", 1.3)):
        cone = trimesh.creation.cone(10 * scale, 30 * scale).apply_translation((5, 0, 0))
        cone.export(tmp_path / f"cad/{name}.stl")
    result = simreal_gen.inspect(objects="cad", unit="mm")
    assert "any turn about z through (5, 0, 0) mm" in str(result)
    (warning,) = result.warnings
    assert re.search(r"only in size: small .*, large .*depth or a fixed camera.*13 %", warning)
    assert "(-5, 0, -15) mm from the box" in page_of(tmp_path)
    mesh = load_mesh(tmp_path / "cad/small.stl", "mm")
    picture = thumbnail(mesh, symmetries=[])[:, :SIDE_PX]
    rows, columns = np.nonzero((picture == (0, 0, 0, 255)).all(axis=2))
    assert rows.mean() > 0.6 * SIDE_PX and columns.mean() < 0.45 * SIDE_PX
