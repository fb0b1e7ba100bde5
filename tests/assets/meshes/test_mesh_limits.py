"""Large and damaged files: the stated limits, and seeded damage to every format."""

import json
import os
import struct
import subprocess
import sys

import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.distance import pdist

from simreal_gen.assets.collision import convex
from simreal_gen.assets.meshes import prepare as prepared
from simreal_gen.assets.meshes.load import load_mesh, open_mesh
from simreal_gen.core.errors import SimrealError
from tests.assets.mesh_files import SQUARE, as_trimesh, write_box, write_textured_square
from tests.assets.step_files import Step

SEEDED = settings(max_examples=25, derandomize=True, deadline=None, database=None)
KINDS = ["stl", "stl_ascii", "ply", "ply_ascii", "obj", "glb", "gltf"]
CAP_BYTES = 500 * 2**20
_UNDER_A_CAP = f"""
import logging, resource, sys
import simreal_gen.assets.meshes.load
from simreal_gen.assets.parts.objects_file import open_listed, Problems, SimrealError
logging.basicConfig(stream=sys.stdout)
used = int(open('/proc/self/statm').read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + {CAP_BYTES},) * 2)
for path in sys.argv[1:]:
    try:
        open_listed(path, 'mm', Problems())
    except SimrealError as error:
        print(error)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("meshes")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SIMREAL_CACHE", str(folder / ".cache"))
        yield folder


def exported(shape, kind):
    if kind == "gltf":
        return shape.export(file_type="gltf", embed_buffers=True)["model.gltf"]
    options = {"encoding": "ascii"} if kind == "ply_ascii" else {}
    data = shape.export(file_type="ply" if options else kind, **options)
    return data.encode() if isinstance(data, str) else data


def gltf_with(**keys):
    return json.dumps(json.loads(exported(trimesh.creation.icosphere(2, 0.1), "gltf")) | keys)


def sparse(path, head, size):
    with open(path, "wb") as file:
        file.write(head)
        file.truncate(size)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_what_is_over_a_limit_is_refused_in_little_memory(folder):
    sparse(folder / "many.stl", bytes(80) + struct.pack("<I", 2_000_001), 84 + 50 * 2_000_001)
    sparse(folder / "heavy.stl", b"", 2**30)
    header = (
        "ply\nformat binary_little_endian 1.0\nelement vertex {}\nelement face {}\nend_header\n"
    )
    (folder / "faces.ply").write_text(header.format(3, 4 * 10**9))
    (folder / "points.ply").write_text(header.format(10**9, 1))
    (folder / "many.obj").write_text(SQUARE + "f 1 2 3\n" * 2_000_001)
    (folder / "fan.obj").write_text(SQUARE + "f" + " 1 2" * 1_100_000)
    copies = {"nodes": [{"mesh": 0}] * 10_000, "scenes": [{"nodes": list(range(10_000))}]}
    (folder / "copies.gltf").write_text(gltf_with(**copies))
    (folder / "loop.gltf").write_text(gltf_with(nodes=[{"children": [0]}], scenes=[{"nodes": [0]}]))
    empty = {"count": 10**10, "componentType": 5126, "type": "VEC3"}
    (folder / "empty.gltf").write_text(
        gltf_with(accessors=[*json.loads(gltf_with())["accessors"], empty])
    )
    (folder / "deep.gltf").write_text("[" * 10**6)
    file = Step()
    member = file.box((1, 1, 1))
    for _ in range(40):
        member = file.assembly((member, file.frame()), (member, file.frame((1, 0, 0))))
    file.write(folder / "doubling.step")
    aliases = (f"k{n}: &k{n} [*k{n - 1}, *k{n - 1}]" for n in range(1, 30))
    (folder / "bomb.yaml").write_text("\n".join(["k0: &k0 [1, 2]", *aliases]))
    write_textured_square(folder / "wide")
    Image.new("1", (16384, 8193)).save(folder / "wide/map.png")
    causes = {
        "many.stl": "2,000,001 triangles; the limit is 2,000,000",
        "heavy.stl": "limit of 512 MB",
        "faces.ply": "4,000,000,000 triangles",
        "points.ply": "1,000,000,000 vertices",
        "many.obj": "2,000,001 triangles",
        "fan.obj": "2,199,998 triangles",
        "copies.gltf": "3,200,000 triangles",
        "loop.gltf": "nested over 100 deep",
        "empty.gltf": "10,000,000,000 vertices",
        "deep.gltf": "cannot be read as GLTF",
        "doubling.step": "number over 100,000",
        "bomb.yaml": "counting aliases",
        "wide/textured.obj": "limit of 134,217,728 pixels",
    }
    command = [sys.executable, "-c", _UNDER_A_CAP, *(str(folder / name) for name in causes)]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=900)
    assert not done.stderr
    for line, (name, cause) in zip(done.stdout.splitlines(), causes.items(), strict=True):
        assert name in line and cause in line


@pytest.mark.parametrize("kind", KINDS)
@SEEDED
@given(seed=st.integers(0, 2**32 - 1))
def test_any_solid_keeps_its_volume_and_place(folder, kind, seed):
    rng = np.random.default_rng(seed)
    points = rng.uniform(-0.05, 0.05, (12, 3)) + rng.uniform(-1, 1, 3)
    shape = trimesh.PointCloud(points).convex_hull
    (path := folder / f"solid.{kind.removesuffix('_ascii')}").write_bytes(exported(shape, kind))
    found = as_trimesh(load_mesh(path, "m"))
    x, y, z = shape.center_mass * 1000
    assert found.volume == pytest.approx(shape.volume * 1e9, rel=1e-3)
    assert found.center_mass == pytest.approx((x, -z, y) if "gl" in kind else (x, y, z), abs=0.01)


@pytest.mark.parametrize("kind", KINDS)
@SEEDED
@given(
    share=st.floats(0, 1),
    length=st.sampled_from([0, 1, 4, 50, 10**6]),
    junk=st.binary(max_size=4) | st.sampled_from([b"nan", b"-", b"9e99", b"\xff\xff\xff\x7f"]),
)
def test_any_damage_gives_a_sound_mesh_or_an_error_that_names_the_file(
    folder, kind, share, length, junk
):
    data = exported(trimesh.creation.box((0.2, 0.3, 0.6)), kind)
    at, path = int(share * len(data)), folder / f"damaged.{kind.removesuffix('_ascii')}"
    path.write_bytes(data[:at] + junk + data[at + length :])
    try:
        mesh = load_mesh(path, "m")
    except SimrealError as error:
        assert path.name in str(error)
    else:
        assert np.isfinite(mesh.vertices).all() and np.isfinite(mesh.normals).all()
        assert 0 <= mesh.faces.min() <= mesh.faces.max() < len(mesh.vertices)


@pytest.mark.parametrize("kind", KINDS)
def test_a_nan_vertex_is_an_error_in_every_format(folder, kind):
    shape = trimesh.creation.box((0.125, 0.25, 0.5))
    data = exported(shape, "glb" if kind == "gltf" else kind)
    text, binary = (b"0.0625", b"nan"), (struct.pack("<f", 0.0625), struct.pack("<f", np.nan))
    is_text = kind == "obj" or "ascii" in kind
    data = (
        data.replace(b"0.06250000", b"0.0625").replace(*text) if is_text else data.replace(*binary)
    )
    (path := folder / f"nan.{kind.removesuffix('_ascii')}").write_bytes(data)
    with pytest.raises(SimrealError, match=f"{path.name}: .*NaN"):
        load_mesh(path, "m")


def test_a_text_stl_with_decimal_commas_says_so(folder):
    data = exported(trimesh.creation.box((20, 30, 61)), "stl_ascii").replace(b".", b",")
    (folder / "commas.stl").write_bytes(data)
    with pytest.raises(SimrealError, match=r"commas.stl: .*decimal commas"):
        load_mesh(folder / "commas.stl", "mm")


def test_an_embedded_texture_that_is_no_image_is_a_warning(folder):
    path = write_textured_square(folder / "square")
    data = trimesh.load(path).export(file_type="glb").replace(b"\x89PNG", b"junk")
    (folder / "square.glb").write_bytes(data)
    assert "texture cannot be decoded" in open_mesh(folder / "square.glb").warnings[0]


def test_a_near_origin_is_kept(folder):
    shape = trimesh.load(write_box(folder / "near.ply")).apply_translation((9000, 0, 0))
    shape.export(folder / "near.ply")
    assert load_mesh(folder / "near.ply", "mm").bounds[0, 0] == pytest.approx(8.99)


@pytest.mark.parametrize("noise", [0, 0.01, 0.5])
def test_the_quick_longest_chord_is_the_exact_one(noise):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(1500, 3))
    points *= (1 + noise * rng.random((1500, 1))) / np.linalg.norm(points, axis=1, keepdims=True)
    assert prepared._longest_chord(points, 1.0) == pytest.approx(pdist(points).max(), rel=1e-12)


def test_the_hull_of_a_dense_round_scan_is_thinned_but_keeps_its_size(monkeypatch):
    monkeypatch.setattr(convex, "_TOO_MANY_CORNERS", 2000)
    monkeypatch.setattr(convex, "_KEPT_CORNERS", 500)
    corners = convex.hull_points(trimesh.creation.icosphere(4).vertices, 0)
    assert len(corners) < 510
    assert convex.convex_hull(corners).volume == pytest.approx(4 / 3 * np.pi, rel=0.03)
