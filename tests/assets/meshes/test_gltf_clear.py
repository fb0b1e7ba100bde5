"""glTF's transmission, volume and alpha, with values from its specification."""

import numpy as np
import pytest
from PIL import Image

from simreal_gen.assets.meshes.load import open_mesh
from simreal_gen.core.errors import SimrealError
from tests.assets.gltf_files import UV, Gltf

pytestmark = pytest.mark.usefixtures("own_cache")


def glass(transmission=(), **extensions):
    extensions = {"transmission": {"transmissionFactor": 1, **dict(transmission)}, **extensions}
    return {"extensions": {f"KHR_materials_{name}": each for name, each in extensions.items()}}


def squares(folder, *materials, file=None):
    file = file or Gltf()
    meshes = (file.mesh({"TEXCOORD_0": UV}, material=file.add("materials", m)) for m in materials)
    nodes = [{"mesh": mesh, "translation": [0, n / 100, 0]} for n, mesh in enumerate(meshes)]
    return file.load(folder, *nodes)


def test_a_volume_is_read_and_the_other_primitives_stay_opaque(tmp_path):
    volume = {"thicknessFactor": 0.1, "attenuationColor": [0.5, 1, 1], "attenuationDistance": 0.02}
    pbr = {"baseColorFactor": [1, 0.8, 0.6, 1], "roughnessFactor": 0.1}
    material = glass({"transmissionFactor": 0.9}, ior={"ior": 1.4}, volume=volume)
    mesh = squares(tmp_path, {}, material | {"pbrMetallicRoughness": pbr})
    (clear,) = mesh.clear
    assert (clear.color, clear.roughness) == ((1, 0.8, 0.6), 0.1)
    assert (clear.transmission, clear.ior, clear.thin) == (0.9, 1.4, False)
    assert np.exp(np.multiply(clear.absorption_per_m, -0.02)) == pytest.approx([0.5, 1, 1], 1e-4)
    heights = mesh.vertices[mesh.faces, 2].mean(axis=1)
    assert clear.faces.tolist() == (heights > 0.005).tolist() and clear.faces.sum() == 2
    doubled = open_mesh(tmp_path / "part.gltf").load("m", scale=2).clear[0]
    assert doubled.absorption_per_m[0] == clear.absorption_per_m[0] / 2


def test_without_a_volume_glass_is_thin_and_has_the_defaults(tmp_path):
    mesh = squares(tmp_path, glass(), glass())
    (clear,) = mesh.clear
    assert (clear.color, clear.ior, clear.thin) == ((1, 1, 1), 1.5, True)
    assert clear.faces.all() and mesh.colors.min() == 1


@pytest.mark.parametrize(
    ("mode", "alpha", "expected"),
    [("BLEND", 0.25, [0.9]), ("BLEND", 0.99, []), ("MASK", 0.6, []), ("OPAQUE", 0.25, [])],
)
def test_only_blended_alpha_is_clear(tmp_path, mode, alpha, expected):
    pbr = {"baseColorFactor": [1, 0, 0, alpha]}
    mesh = squares(tmp_path, {"alphaMode": mode, "pbrMetallicRoughness": pbr})
    assert [each.transmission for each in mesh.clear] == expected
    for each in mesh.clear:
        assert each.color == (1, 0.75, 0.75)  # as the blend on white
        assert sum(each.color) * (1 - each.transmission) == pytest.approx(alpha)  # and on black


@pytest.mark.parametrize("by", ["transmission", "alpha"])
def test_a_texture_says_which_triangles_are_clear(tmp_path, by):
    file, upper_left = Gltf(), np.tri(64, dtype=bool)[::-1]
    pixels = np.full((64, 64, 4), 255, np.uint8)
    if by == "alpha":
        pixels[upper_left, 3] = 51
    else:
        pixels[..., 0] = 204 * upper_left
    info = {"index": file.add("textures", {"source": file.image(Image.fromarray(pixels))})}
    blended = {"alphaMode": "BLEND", "pbrMetallicRoughness": {"baseColorTexture": info}}
    material = blended if by == "alpha" else glass({"transmissionTexture": info})
    mesh = squares(tmp_path, material, file=file)
    (clear,) = mesh.clear
    ((x, y, _),) = mesh.vertices[mesh.faces[clear.faces]].mean(axis=1)
    assert y > x and clear.transmission == 0.8 and len(mesh.faces) == 2


@pytest.mark.parametrize("wrong", [{"ior": {"ior": "high"}}, {"volume": {"attenuationColor": [1]}}])
def test_a_damaged_material_names_the_file(tmp_path, wrong):
    with pytest.raises(SimrealError, match=r"part\.gltf: cannot be read"):
        squares(tmp_path, glass(**wrong))
