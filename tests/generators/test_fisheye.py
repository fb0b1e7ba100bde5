"""Image, masks, boxes and depth through a fisheye, against `cv2.fisheye`."""

import json

import cv2
import numpy as np
import pytest

from simreal_gen.core.errors import SimrealError
from simreal_gen.datasets.real.formats.bop_labels import parse_camera
from simreal_gen.datasets.shards.codecs import decode_rle
from simreal_gen.datasets.shards.encode import encode_sample
from simreal_gen.engine.config import load_run_config
from simreal_gen.engine.workers.warm_up import compile_kernels
from simreal_gen.generators.external.pinhole import make_canvas
from simreal_gen.scene.calibration_files.read import read_calibration
from simreal_gen.scene.camera import Camera, Intrinsics
from simreal_gen.scene.material import Material
from simreal_gen.scene.scene import Scene
from tests.generators.props import at, card, render

TERMS = (-0.02, 0.04, -0.03, 0.005)
# Its corners lie past a right angle from the axis.
WIDE = Intrinsics(160, 120, 56, 57, 81.3, 58.6, TERMS, "fisheye")
BLACK = Material(color=(0, 0, 0), specular=0)
# Width, height and centre: one card within the image, and one that leaves it at the bottom.
CARDS = [(1.2, 0.8, (-0.9, -0.3, 0.8)), (1.0, 3.0, (0.6, 1.9, 0.7))]


def by_opencv(lens, points):
    points, zero = np.array(points, float).reshape(1, -1, 3), np.zeros(3)
    terms = np.array(lens.distortion, float)
    return cv2.fisheye.projectPoints(points, zero, zero, lens.matrix, terms)[0][0]


@pytest.fixture(scope="module")
def frame():
    cards = tuple(card(w, h, at(*centre), BLACK, obj_id=1) for w, h, centre in CARDS)
    return render(Scene(cards, (Camera(WIDE, np.eye(4)),)))


@pytest.mark.parametrize("terms", [(0, 0, 0, 0), TERMS, (0.3, -0.2, 0.1, -0.05), (-0.2, 0, 0, 0)])
def test_rays_and_projections_agree_with_opencv(terms):
    lens = Intrinsics(848, 800, 285, 286, 420, 400, terms, "fisheye")
    pixels = np.vstack([(420, 400), np.random.default_rng(0).uniform(0, 800, (2000, 2))])
    rays = lens.unproject(pixels)
    found = np.isfinite(rays).all(axis=1)
    assert found[np.hypot(*(pixels - (420, 400)).T) < 240].all() and not found.all()
    np.testing.assert_allclose(by_opencv(lens, rays[found]), pixels[found], atol=2e-3)
    np.testing.assert_allclose(lens.project(3 * rays[found]), pixels[found], atol=2e-3)


@pytest.mark.parametrize("index", range(len(CARDS)))
def test_masks_boxes_and_depth_follow_the_lens(frame, index):
    (width, height, centre), part = CARDS[index], frame.labels.parts[index]
    corners = centre + np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]]) * (
        width / 2,
        height / 2,
        0,
    )
    edges = [np.linspace(corners[k - 1], corners[k], 100) for k in range(4)]
    outline = by_opencv(WIDE, np.vstack(edges)).astype(np.float32)
    rows, columns = np.mgrid[0:160, 0:160]
    depth_in = np.vectorize(lambda x, y: cv2.pointPolygonTest(outline, (float(x), float(y)), True))
    inside = depth_in(columns, rows)
    clear = np.abs(inside[:120]) > 0.02
    mask = decode_rle({"counts": part.mask, "size": [120, 160]})
    assert (mask == (inside[:120] > 0))[clear].all()
    assert part.bbox_obj == cv2.boundingRect((inside > 0).astype(np.uint8))
    assert part.px_count_all == pytest.approx((inside > 0).sum(), abs=3)
    assert (part.px_count_all > part.px_count_visib) == (index == 1)
    np.testing.assert_allclose(frame.labels.depth_m[mask], centre[2], rtol=1e-5)
    assert frame.radiance[:, inside[:120] > 1.5].max() < 0.02


def test_the_image_is_a_circle_that_shows_what_the_labels_say(frame):
    rows, columns = np.mgrid[0:120, 0:160]
    seen = np.isfinite(WIDE.unproject(np.dstack([columns, rows]))).all(axis=2)
    assert (~seen).sum() > 0 and not frame.radiance[:, ~seen].any()
    assert ((frame.radiance[1] < 0.5) == (frame.labels.ids > 0))[seen].mean() > 0.999


def test_a_samples_camera_reads_back_as_a_calibration_and_as_a_real_sets(frame, tmp_path):
    rgb = np.zeros((120, 160, 3), np.uint8)
    stored = encode_sample(frame.camera, frame.labels.parts, rgb, None, {})["camera.json"]
    assert json.loads(stored)["cam_dist_model"] == "fisheye"
    (tmp_path / "camera.json").write_bytes(stored)
    assert read_calibration(str(tmp_path / "camera.json")) == WIDE
    assert parse_camera(json.loads(stored), 160, 120) == WIDE
    assert parse_camera(json.loads(stored) | {"cam_dist_model": "omni"}, 160, 120) is None


def test_external_back_ends_get_a_mild_fisheye_as_a_remap():
    mild = Intrinsics(160, 120, 120, 121, 81.3, 58.6, TERMS, "fisheye")
    canvas = make_canvas(mild, False)
    rays = canvas.pinhole.unproject(canvas.lookup.reshape(-1, 2))
    pixels = np.dstack(np.meshgrid(range(160), range(120))).reshape(-1, 2)
    np.testing.assert_allclose(by_opencv(mild, rays), pixels, atol=0.01)


@pytest.mark.parametrize("backend", ["blenderproc", "replicator"])
def test_external_back_ends_refuse_a_wide_fisheye_before_they_start(backend, tmp_path):
    stored = {"cam_K": WIDE.matrix.tolist(), "cam_dist": TERMS, "cam_dist_model": "fisheye"}
    (tmp_path / "wide.json").write_text(json.dumps(stored | {"width": 160, "height": 120}))
    keys = {"backend": backend, "camera.calibration": tmp_path / "wide.json"}
    with pytest.raises(SimrealError, match=r"too wide.*backend=trace"):
        compile_kernels(load_run_config({"scene": "tabletop", "n": 1, **keys}))
