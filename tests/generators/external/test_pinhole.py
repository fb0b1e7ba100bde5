import cv2
import numpy as np
import pytest

from simreal_gen.core.errors import SimrealError
from simreal_gen.generators.conformance.props import PLAIN
from simreal_gen.generators.conformance.suite import DISTORTED, NON_SQUARE, OFF_CENTRE
from simreal_gen.generators.external.pinhole import make_canvas
from simreal_gen.scene.camera import Intrinsics


def test_a_camera_that_the_renderer_can_make_is_not_resampled():
    assert make_canvas(OFF_CENTRE, False).lookup is None
    assert make_canvas(PLAIN, True).lookup is None


@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize("camera", [OFF_CENTRE, NON_SQUARE, DISTORTED])
def test_each_pixel_gets_the_ray_that_opencv_projects_onto_it(camera, centred):
    canvas = make_canvas(camera, centred)
    pinhole = canvas.pinhole
    assert pinhole.fx == pinhole.fy and pinhole.is_pinhole
    if centred:
        assert (2 * pinhole.cx, 2 * pinhole.cy) == (pinhole.width - 1, pinhole.height - 1)
    rows, columns = np.indices((pinhole.height, pinhole.width))
    x, y = (columns - pinhole.cx) / pinhole.fx, (rows - pinhole.cy) / pinhole.fy
    image = np.dstack([x, y, np.ones_like(x)]) + 5  # radiance is never negative
    rays = canvas.radiance(image).reshape(3, -1).T.astype(np.float64, order="C") - 5
    zero = np.zeros(3)
    pixels = cv2.projectPoints(rays, zero, zero, camera.matrix, np.array(camera.distortion))[0]
    expected = np.indices((camera.height, camera.width))[::-1].reshape(2, -1).T
    assert np.abs(pixels[:, 0] - expected).max() < 0.03


def test_pixels_without_a_ray_are_black_and_have_no_id():
    canvas = make_canvas(Intrinsics(96, 72, 70, 70, 47.5, 35.5, (-0.3, 0, 0, 0, 0)), False)
    shape = (canvas.pinhole.height, canvas.pinhole.width)
    image, ids = canvas.radiance(np.ones((*shape, 3))), canvas.ids(np.ones(shape, np.int32))
    assert (image[0, 0, 0], ids[0, 0], image[0, 36, 48], ids[36, 48]) == (0, 0, 1, 1)


def test_a_lens_that_no_pinhole_can_serve_is_refused():
    with pytest.raises(SimrealError, match="backend=trace"):
        make_canvas(Intrinsics(96, 72, 100, 100, 900, 900), True)
