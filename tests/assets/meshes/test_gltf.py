import numpy as np
import pytest
from PIL import Image

from simreal_gen.core.errors import SimrealError
from tests.assets.gltf_files import CORNERS, UV, Gltf
from tests.assets.mesh_files import (
    BLUE,
    GREEN,
    RED,
    WHITE,
    area_mm2,
    bounds_mm,
    color_at,
    quadrants,
    shows_quadrants,
    warnings_of,
)

pytestmark = pytest.mark.usefixtures("own_cache")
SQUARE_MM = [[0, 0, 0], [10, 10, 0]]
CLAMP, MIRROR, REPEAT = 33071, 33648, 10497
QUARTER_TURN = [0, 0.5**0.5, 0, 0.5**0.5]  # about the file's y, which is the model's z


def normalised(file, values, kind):
    return file.accessor((values * np.iinfo(kind).max).round().astype(kind), normalized=True)


@pytest.mark.parametrize(("signed", "unsigned"), [(np.int8, np.uint8), (np.int16, np.uint16)])
def test_normalised_integers_are_scaled(tmp_path, signed, unsigned):
    file = Gltf(extensionsRequired=["KHR_mesh_quantization"])
    attributes = {
        "POSITION": normalised(file, CORNERS * 100, signed),
        "TEXCOORD_0": normalised(file, UV, unsigned),
        "COLOR_0": normalised(file, np.full((4, 3), 0.2159), unsigned),
    }
    mesh = file.mesh(attributes, material=file.textured(quadrants()))
    mesh = file.load(tmp_path, {"mesh": mesh, "scale": [0.01] * 3})
    assert bounds_mm(mesh) == SQUARE_MM
    assert color_at(mesh, (8, 8, 0)) == (0, 128, 0)


def test_plain_integers_may_be_interleaved(tmp_path):
    file, points = Gltf(), np.int16((CORNERS * 1000).round())
    view = file.view(np.hstack([np.full((4, 2), 99, np.int16), points, points]), byteStride=16)
    mesh = file.mesh({"POSITION": file.accessor(points, bufferView=view, byteOffset=4)})
    assert bounds_mm(file.load(tmp_path, {"mesh": mesh, "scale": [0.001] * 3})) == SQUARE_MM


@pytest.mark.parametrize("base", [{}, {"bufferView": None}])
def test_sparse_values_replace_the_others(tmp_path, base):
    file = Gltf()
    rows = {"bufferView": file.view(np.uint8([1, 2, 3])), "componentType": 5121}
    sparse = {"count": 3, "indices": rows, "values": {"bufferView": file.view(CORNERS[1:])}}
    mesh = file.mesh({"POSITION": file.accessor(CORNERS * 7, sparse=sparse, **base)})
    assert bounds_mm(file.load(tmp_path, {"mesh": mesh})) == SQUARE_MM


@pytest.mark.parametrize("indexed", [True, False])
@pytest.mark.parametrize(
    ("mode", "order"), [(4, [0, 1, 2, 0, 2, 3]), (5, [0, 1, 3, 2]), (6, [0, 1, 2, 3])]
)
def test_lists_strips_and_fans_face_the_same_way_and_lines_are_no_part(
    tmp_path, mode, order, indexed
):
    file = Gltf()
    surface = ({}, order) if indexed else ({"POSITION": CORNERS[order]}, None)
    meshes = file.mesh(*surface, mode=mode), file.mesh({"POSITION": CORNERS * 9}, mode=1)
    mesh = file.load(tmp_path, *({"mesh": each} for each in meshes))
    assert (area_mm2(mesh), bounds_mm(mesh)) == (pytest.approx(100), SQUARE_MM)
    assert np.allclose(mesh.normals, (0, 0, 1))


@pytest.mark.parametrize(
    ("wraps", "top", "left"),
    [
        ((REPEAT, REPEAT), [RED, GREEN] * 3, [BLUE, RED] * 3),
        ((CLAMP, MIRROR), [BLUE] * 3 + [WHITE] * 3, [RED, BLUE, BLUE, RED, RED, BLUE]),
        ((MIRROR, CLAMP), [GREEN, RED, RED, GREEN, GREEN, RED], [WHITE] * 3 + [GREEN] * 3),
    ],
)
@pytest.mark.parametrize("in_atlas", [False, True])
def test_a_sampler_decides_what_lies_beyond_the_image(tmp_path, wraps, top, left, in_atlas):
    file = Gltf()
    material = file.textured(quadrants(), sampler={"wrapS": wraps[0], "wrapT": wraps[1]})
    nodes = [{"mesh": file.mesh({"TEXCOORD_0": UV * 3 - 1}, material=material)}]
    nodes += [{"mesh": file.mesh(), "translation": [0.02, 0, 0]}] * in_atlas
    mesh, steps = file.load(tmp_path, *nodes), (np.arange(6) + 0.5) * 10 / 6
    assert [color_at(mesh, (x, steps[-1], 0)) for x in steps] == top
    assert [color_at(mesh, (steps[0], y, 0)) for y in steps] == left


def test_a_clamped_face_far_beyond_the_image_costs_no_resolution(tmp_path):
    file = Gltf()
    material = file.textured(quadrants(), sampler={"wrapS": CLAMP, "wrapT": CLAMP})
    near, far = (file.mesh({"TEXCOORD_0": UV + shift}, material=material) for shift in (0, 500))
    mesh = file.load(tmp_path, {"mesh": near}, {"mesh": far, "translation": [0.02, 0, 0]})
    assert shows_quadrants(mesh) and color_at(mesh, (22, 8, 0)) == WHITE
    assert mesh.texture.pixels.shape == (34, 34, 3)


@pytest.mark.parametrize(
    ("transform", "colors"),
    [
        ({"offset": [0.5, 0]}, [GREEN, RED, WHITE, BLUE]),
        ({"offset": [0, 1], "scale": [1, -1]}, [BLUE, WHITE, RED, GREEN]),
        # The specification's example: only the lower left quarter.
        ({"offset": [0, 1], "rotation": np.pi / 2, "scale": [0.5, 0.5]}, [BLUE] * 4),
        ({"offset": [0, 1], "rotation": np.pi / 2, "scale": [1, 0.5]}, [BLUE, RED, BLUE, RED]),
        ({"texCoord": 0}, [RED] * 4),
        ({}, [RED, GREEN, BLUE, WHITE]),
    ],
)
def test_a_texture_follows_its_transform_and_its_set_of_coordinates(tmp_path, transform, colors):
    file, info = Gltf(), {"texCoord": 1, "extensions": {"KHR_texture_transform": transform}}
    attributes = {"TEXCOORD_0": UV * 0 + 0.25, "TEXCOORD_1": UV}
    mesh = file.mesh(attributes, material=file.textured(quadrants(), info))
    mesh = file.load(tmp_path, {"mesh": mesh})
    assert [color_at(mesh, (x, y, 0)) for y in (8, 2) for x in (2, 8)] == colors


def test_specular_glossiness_and_webp_give_the_colour_whatever_exif_says(tmp_path):
    file = Gltf(extensionsRequired=["EXT_texture_webp", "KHR_materials_pbrSpecularGlossiness"])
    (exif := Image.Exif())[0x0112] = 6
    webp = {
        "EXT_texture_webp": {"source": file.image(quadrants(), "webp", lossless=True, exif=exif)}
    }
    glossy = {"diffuseTexture": {"index": file.add("textures", {"extensions": webp})}}
    glossy["diffuseFactor"] = [1, 1, 0.01, 1]
    material = {"extensions": {"KHR_materials_pbrSpecularGlossiness": glossy}}
    mesh = file.mesh({"TEXCOORD_0": UV}, material=file.add("materials", material))
    mesh = file.load(tmp_path, {"mesh": mesh})
    assert [color_at(mesh, spot) for spot in [(2, 8, 0), (2, 2, 0)]] == [RED, (0, 0, 25)]


def test_only_the_default_scene_is_read(tmp_path):
    file = Gltf(scene=1, scenes=[{"nodes": [0]}], nodes=[{"mesh": 0, "scale": [9, 9, 9]}])
    assert bounds_mm(file.load(tmp_path, {"mesh": file.mesh()})) == SQUARE_MM


def test_an_index_may_be_written_with_a_point(tmp_path):
    file = Gltf()
    assert bounds_mm(file.load(tmp_path, {"mesh": float(file.mesh())})) == SQUARE_MM


def test_a_file_without_scenes_gives_its_root_nodes(tmp_path):
    file = Gltf(nodes=[{"mesh": 0}, {"children": [0], "scale": [2, 2, 2]}])
    file.mesh()
    assert area_mm2(file.load(tmp_path)) == pytest.approx(400)


@pytest.mark.parametrize(("node", "side"), [({}, 15), ({"weights": [2]}, 30)])
def test_morph_targets_count_by_the_node_s_weights_or_the_mesh_s(tmp_path, node, side):
    file = Gltf()
    file.mesh(targets=[{"POSITION": file.accessor(CORNERS)}])
    file.header["meshes"][0]["weights"] = [0.5]
    assert bounds_mm(file.load(tmp_path, {"mesh": 0, **node}))[1] == [side, side, 0]


def test_a_skin_is_placed_by_its_joints_alone(tmp_path):
    file = Gltf(nodes=[{}, {"translation": [0.02, 0, 0]}])
    binds = np.tile(np.eye(4, dtype=np.float32), (2, 1, 1))
    binds[1, 3, 0] = -0.01
    file.add("skins", {"joints": [0, 1], "inverseBindMatrices": file.accessor(binds)})
    shares = np.float32([[1, 0, 0, 0], [0.5, 0.5, 0, 0], [0, 1, 0, 0], [1, 0, 0, 0]])
    mesh = file.mesh({"JOINTS_0": np.uint8([[0, 1, 0, 0]] * 4), "WEIGHTS_0": shares})
    skeleton = {"children": [0, 1], "translation": [0, 0.003, 0]}
    mesh = file.load(tmp_path, skeleton, {"mesh": mesh, "skin": 0, "scale": [5, 5, 5]})
    points = sorted((mesh.vertices * 1000).round().tolist())
    assert points == [[0, 0, 3], [0, 10, 3], [15, 0, 3], [20, 10, 3]]


def test_gpu_instances_are_placed_within_their_node(tmp_path):
    file = Gltf(extensionsRequired=["EXT_mesh_gpu_instancing"])
    attributes = {
        "TRANSLATION": file.accessor(np.float32([[0, 0.001, 0], [-0.02, 0.001, 0]])),
        "ROTATION": normalised(file, np.array([[0, 0, 0, 1], QUARTER_TURN]), np.int16),
        "SCALE": file.accessor(np.float32([[1, 1, 1], [3, 1, 1]])),
    }
    extensions = {"EXT_mesh_gpu_instancing": {"attributes": attributes}}
    mesh = file.load(tmp_path, {"mesh": file.mesh(), "scale": [2, 2, 2], "extensions": extensions})
    assert bounds_mm(mesh) == [[-60, 0, 2], [20, 60, 2]]
    assert area_mm2(mesh) == pytest.approx(4 * 400)


def test_a_hidden_node_hides_its_children(tmp_path):
    file = Gltf(nodes=[{"mesh": 0, "scale": [9, 9, 9]}])
    extensions = {"KHR_node_visibility": {"visible": False}}
    hidden = {"name": "datum", "children": [0], "extensions": extensions}
    assert bounds_mm(file.load(tmp_path, hidden, {"mesh": file.mesh()})) == SQUARE_MM
    assert "left out datum" in warnings_of(tmp_path / "part.gltf")
    file.header["scene"] = 1
    with pytest.raises(SimrealError, match=r"all of it is hidden or transparent \(datum\)"):
        file.load(tmp_path, {"children": [1]})


@pytest.mark.parametrize("owner", ["factor", "vertices", "image"])
@pytest.mark.parametrize(
    ("mode", "alpha", "side"),
    [("BLEND", 0, 10), ("BLEND", 0.3, 90), ("MASK", 0.3, 10), ("MASK", 0.6, 90), ("OPAQUE", 0, 90)],
)
def test_what_is_fully_transparent_is_no_part(tmp_path, owner, mode, alpha, side):
    file = Gltf()
    image = Image.new("RGBA", (4, 4), (9, 9, 9, int(255 * alpha) if owner == "image" else 255))
    material = file.textured(image, alphaMode=mode)
    colors, factor = np.ones((4, 4), np.float32), [1, 1, 1, alpha if owner == "factor" else 1]
    colors[:, 3] = alpha if owner == "vertices" else 1
    file.header["materials"][0]["pbrMetallicRoughness"]["baseColorFactor"] = factor
    plane = file.mesh({"TEXCOORD_0": UV, "COLOR_0": colors}, material=material)
    mesh = file.load(tmp_path, {"mesh": plane, "scale": [9, 9, 9]}, {"mesh": file.mesh()})
    assert bounds_mm(mesh)[1] == [side, side, 0]


@pytest.mark.parametrize("repeats", [1, 3])
def test_a_texture_s_holes_are_cut_into_the_surface(tmp_path, repeats):
    file, image = Gltf(), quadrants().resize((200, 200), Image.Resampling.NEAREST)
    solid = np.hypot(*np.mgrid[-99.5:100, -99.5:100]) > 60
    image.putalpha(Image.fromarray(solid))
    material = file.textured(image, alphaMode="MASK")
    mesh = file.load(tmp_path, {"mesh": file.mesh({"TEXCOORD_0": UV * repeats}, material=material)})
    assert area_mm2(mesh) == pytest.approx(100 - np.pi * 3**2, rel=0.01)
    assert color_at(mesh, (0.3, 9.6, 0)) == RED


def test_transparency_around_a_painted_patch_leaves_its_triangle_whole(tmp_path):
    file, image = Gltf(), Image.new("RGB", (256, 256), RED)
    image.putalpha(Image.fromarray(np.tri(256, k=-1, dtype=bool)[:, ::-1]))
    material = file.textured(image, alphaMode="BLEND")
    mesh = file.mesh({"TEXCOORD_0": UV}, (0, 1, 2), material=material)
    assert len(file.load(tmp_path, {"mesh": mesh}).faces) == 1


@pytest.mark.parametrize(
    "name", ["EXT_meshopt_compression", "KHR_texture_basisu", "ACME_subdivision"]
)
def test_a_required_extension_that_is_not_read_is_refused_by_name(tmp_path, name):
    file = Gltf(extensionsUsed=[name])
    assert len(file.load(tmp_path, {"mesh": file.mesh()}).faces) == 2
    file.header["extensionsRequired"] = [name]
    with pytest.raises(SimrealError, match=f"part.gltf: has .*{name}"):
        file.load(tmp_path)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda header: header["accessors"][0].update(count=5), "does not fit its buffer view"),
        (lambda header: header["accessors"][0].update(count=3), "vertex that does not exist"),
        (lambda header: header["accessors"][1].update(count=5), "5 corners"),
        (lambda header: header["bufferViews"][1].update(byteLength=99), "cut short"),
        (lambda header: header["nodes"][0].update(mesh=-1), r"meshes\[-1\]"),
        (lambda header: header["asset"].update(version="1.0"), "glTF 1.0"),
    ],
)
def test_a_file_that_can_be_read_only_in_part_is_an_error(tmp_path, damage, cause):
    file = Gltf()
    file.load(tmp_path, {"mesh": file.mesh()})
    damage(file.header)
    with pytest.raises(SimrealError, match=f"part.gltf: .*{cause}"):
        file.load(tmp_path)
