import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import trimesh

from simreal_gen.assets.meshes import checks as limits
from simreal_gen.assets.meshes import load as meshes
from simreal_gen.assets.meshes.load import load_mesh, open_mesh
from simreal_gen.core.errors import SimrealError
from tests.assets.mesh_files import quadrants, write_box, write_textured_square


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SIMREAL_CACHE", str(tmp_path / ".cache"))


def test_a_part_under_a_millimetre_is_refused_with_its_size(tmp_path):
    path = write_box(tmp_path / "nut.stl", (0.02, 0.03, 0.06))
    with pytest.raises(SimrealError, match=r"nut.stl: .* 0.07 mm across.*unit=m gives 70 mm"):
        load_mesh(path, "mm")


def test_a_stray_speck_gets_a_warning_but_a_thin_antenna_does_not(tmp_path):
    box = trimesh.creation.box
    for name, size, x in (("speck", (0.01,) * 3, 200), ("antenna", (200, 0.5, 0.5), 110)):
        (box((40, 20, 10)) + box(size).apply_translation((x, 0, 0))).export(
            tmp_path / f"{name}.stl"
        )
    assert "a speck" in open_mesh(tmp_path / "speck.stl").warnings[0]
    assert not open_mesh(tmp_path / "antenna.stl").warnings


def test_a_part_of_many_metres_is_refused_with_its_size(tmp_path):
    with pytest.raises(SimrealError, match="70,000 mm across"):
        load_mesh(write_box(tmp_path / "a.stl"), "m")
    with pytest.raises(SimrealError, match="glTF is always in metres"):
        load_mesh(write_box(tmp_path / "a.glb"), "mm")


def test_an_unclear_unit_is_asked_for_with_the_size_under_each(tmp_path):
    with pytest.raises(SimrealError) as error:
        load_mesh(write_box(tmp_path / "a.stl"), None)
    assert "unit=mm  20 x 30 x 60 mm" in str(error.value)
    assert "unit=in  508 x 762 x 1,524 mm" in str(error.value)


@pytest.mark.parametrize(("unit", "mm"), [("m", 1000), ("cm", 10), ("in", 25.4)])
def test_a_part_is_the_same_in_any_unit(tmp_path, unit, mm):
    size = np.array([20.3, 31.7, 63.1])
    expected = load_mesh(write_box(tmp_path / "a.stl", size), "mm")
    mesh = load_mesh(write_box(tmp_path / "b.stl", size / mm), unit)
    for field in ("vertices", "faces", "normals"):
        assert np.array_equal(getattr(mesh, field), getattr(expected, field))


def test_the_key_follows_content_and_not_place(tmp_path, monkeypatch):
    path = write_textured_square(tmp_path / "a")
    keys = [load_mesh(path, "mm").key]
    assert load_mesh(write_textured_square(tmp_path / "b"), "mm").key == keys[0]
    keys.append(load_mesh(path, "cm").key)
    quadrants().rotate(90).save(path.with_name("map.png"))
    keys.append(load_mesh(path, "mm").key)
    path.with_suffix(".mtl").write_text("newmtl a\nKd 1 0 0\nmap_Kd map.png\n")
    keys.append(load_mesh(path, "mm").key)
    monkeypatch.setattr(meshes, "PREPARATION_VERSION", -1)
    keys.append(load_mesh(path, "mm").key)
    assert len(set(keys)) == 5


def test_a_machine_without_the_cache_prepares_again_but_refuses_a_changed_file(tmp_path):
    file = open_mesh(write_box(tmp_path / "a.stl"))
    shutil.rmtree(tmp_path / ".cache")
    assert len(file.load("mm").faces) == 12
    shutil.rmtree(tmp_path / ".cache")
    write_box(tmp_path / "a.stl", (5, 5, 5))
    with pytest.raises(SimrealError, match="has changed"):
        file.load("mm")


def test_a_warm_load_imports_no_mesh_library(tmp_path):
    load_mesh(path := write_textured_square(tmp_path), "mm")
    code = "import sys; from simreal_gen.assets.meshes.load import load_mesh\n"
    code += "load_mesh(sys.argv[1], 'mm'); assert not {'trimesh', 'manifold3d'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code, path], check=True, env=os.environ)


def test_the_triangle_limit_is_stated(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TRIANGLES", 10)
    with pytest.raises(SimrealError, match="has 12 triangles; the limit is 10"):
        load_mesh(write_box(tmp_path / "a.stl"), "mm")
