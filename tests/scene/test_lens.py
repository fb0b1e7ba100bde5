import cv2
import numpy as np
import pytest

from simreal_gen.scene.camera import Intrinsics, look_at

LENSES = [
    (0, 0, 0, 0, 0),
    (-0.3, 0.1, 0.002, -0.001, -0.01),
    (0.25, -0.1, 0, 0, 0),
    (2.1, 0.6, 0.001, 0.002, 0.01, 2.4, 1.2, 0.1),
]


@pytest.mark.parametrize("distortion", LENSES)
def test_rays_and_projections_agree_with_opencv(distortion):
    lens = Intrinsics(640, 480, 500, 520, 300, 250, distortion)
    pixels = np.random.default_rng(0).uniform((0, 0), (640, 480), (1001, 2))
    rays, zero = lens.unproject(pixels), np.zeros(3)
    opencv, _ = cv2.projectPoints(rays.copy(), zero, zero, lens.matrix, np.array(distortion, float))
    np.testing.assert_allclose(opencv[:, 0], pixels, atol=2e-3)
    np.testing.assert_allclose(lens.project(rays * 3), pixels, atol=2e-3)


def test_nothing_is_seen_behind_the_camera_or_past_the_fold():
    lens = Intrinsics(640, 480, 500, 500, 320, 240, (-0.3, 0, 0, 0, 0))
    # The polynomial would bring x = 1.7 back into the image.
    assert np.isnan(lens.project(np.array([[1.7, 0, 1], [0, 0, -1]]))).all()
    assert np.isnan(lens.unproject(np.array([[320 + 360, 240]]))).all()


@pytest.mark.parametrize("eye", [(1, 2, 3), (0, 0, 1)])
def test_cameras_have_opencv_axes(eye):
    pose = look_at(np.array(eye, float), np.zeros(3))
    np.testing.assert_allclose(pose[:3, 2], -np.array(eye) / np.linalg.norm(eye))
    assert np.linalg.det(pose) == pytest.approx(1)
    assert pose[2, 0] == pytest.approx(0) and pose[2, 1] <= 0
