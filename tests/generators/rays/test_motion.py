"""Rolling shutter and motion blur against closed forms. The camera looks along +Z from 0."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from simreal_gen.datasets.shards.codecs import decode_rle
from simreal_gen.scene.camera import AT_REST, Camera, Shutter
from simreal_gen.scene.material import Material
from simreal_gen.scene.mesh import Mesh
from simreal_gen.scene.scene import Instance, Scene
from tests.generators.props import SQUARE, at, card, pinhole, render

WIDTH, HEIGHT, FOCAL = 128, 96, 100.0
LENS = pinhole(WIDTH, HEIGHT, FOCAL)
BLACK = Material(color=(0, 0, 0), specular=0)
ROWS, COLUMNS = np.mgrid[-HEIGHT : 2 * HEIGHT, -WIDTH : 2 * WIDTH]
IMAGE = np.s_[HEIGHT : 2 * HEIGHT, WIDTH : 2 * WIDTH]


def moving(width, height, centre, velocity):
    return replace(card(width, height, at(*centre), BLACK, obj_id=1), velocity_m_s=velocity)


def shot(instances, shutter, velocity=AT_REST):
    return render(Scene(tuple(instances), (Camera(LENS, np.eye(4), shutter, velocity),)))


def expected(width, height, centre, velocity, readout_s):
    """A card's mask and depth, also around the image, from where it is at each row's instant."""
    time_s = (ROWS.clip(0, HEIGHT - 1) - (HEIGHT - 1) / 2) * readout_s / HEIGHT
    x, y, z = (start + speed * time_s for start, speed in zip(centre, velocity, strict=True))
    across = np.abs((COLUMNS - LENS.cx) / FOCAL * z - x) < width / 2
    return across & (np.abs((ROWS - LENS.cy) / FOCAL * z - y) < height / 2), z


def mask_of(runs):
    return decode_rle({"counts": runs, "size": [HEIGHT, WIDTH]})


@pytest.mark.parametrize("velocity", [(7.1, 0, 0), (0, 6.3, 0), (-5.2, -3.1, 4.3)])
@pytest.mark.parametrize("centre", [(0.013, 0.021, 1), (0.583, -0.371, 1)])
def test_labels_and_image_follow_the_skew(centre, velocity):
    frame = shot([moving(0.403, 0.607, centre, velocity)], Shutter(readout_s=0.03))
    whole, depth_m = expected(0.403, 0.607, centre, velocity, 0.03)
    (part,), mask = frame.labels.parts, whole[IMAGE]
    assert (mask != expected(0.403, 0.607, centre, velocity, 0)[0][IMAGE]).sum() > 20
    assert (mask_of(part.mask) == mask).all() and (mask_of(part.mask_visib) == mask).all()
    left, top, *size = cv2.boundingRect(whole.astype(np.uint8))
    assert part.bbox_obj == (left - WIDTH, top - HEIGHT, *size)
    assert part.bbox_visib == cv2.boundingRect(mask.astype(np.uint8))
    assert part.px_count_all == whole.sum()
    np.testing.assert_allclose(frame.labels.depth_m[mask], depth_m[IMAGE][mask], rtol=1e-5)
    assert ((frame.radiance[1] < 0.5) != mask).sum() <= 4  # anti-aliased corners
    # The pose is that of the middle row.
    np.testing.assert_allclose(part.camera_from_model, at(*centre))
    np.testing.assert_allclose(part.velocity_m_s, velocity)


def test_what_stands_still_is_not_skewed_and_hides_what_moves():
    back, front = (0.403, 0.607, (0.013, 0, 1), (7.1, 0, 0)), (0.103, 1, (0.1, 0, 0.5), AT_REST)
    frame = shot([moving(*back), moving(*front)], Shutter(readout_s=0.03))
    behind, before = (expected(*each, 0.03)[0][IMAGE] for each in (back, front))
    first, second = frame.labels.parts
    assert (mask_of(second.mask_visib) == before).all()
    assert (mask_of(first.mask) == behind).all()
    assert (mask_of(first.mask_visib) == behind & ~before).all()
    assert first.occluded_by == (1,)


def test_a_pattern_on_a_part_is_skewed_with_it():
    """Its colour rises along x, so a pixel tells which point of it is seen."""
    colors = np.repeat(SQUARE.vertices[:, :1] * 0.8 + 0.5, 3, axis=1)
    ramp = Mesh("motion/ramp", SQUARE.vertices, SQUARE.faces, colors=colors)
    plate = Instance(ramp, at(z=1), Material(color=(1, 1, 1), specular=0), velocity_m_s=(8, 0, 0))
    still, skewed = (shot([plate], Shutter(readout_s=time)).radiance[1] for time in (0, 0.03))
    for row in (8, 28, 68, 88):
        shift_px = 8 * FOCAL * (row - (HEIGHT - 1) / 2) * 0.03 / HEIGHT
        found = np.interp(skewed[row, 44:84], still[row, 20:108], np.arange(20, 108))
        assert np.mean(np.arange(44, 84) - found) == pytest.approx(shift_px, abs=0.3)


def streak(frame, still, axis):
    """The length and offset of the box filter between two images, from their moments."""
    moments = []
    for image in (frame, still):
        dark = (1 - image.radiance[1].astype(float)).sum(axis=1 - axis)
        mean = np.average(np.arange(len(dark)), weights=dark)
        variance = np.average((np.arange(len(dark)) - mean) ** 2, weights=dark)
        moments.append((dark.sum(), mean, variance))
    (amount, mean, variance), (amount_0, mean_0, variance_0) = moments
    assert amount == pytest.approx(amount_0, rel=0.01)
    return np.sqrt(12 * max(variance - variance_0, 0)), mean - mean_0


@pytest.mark.parametrize(
    ("velocity", "depth_m"), [((8, 0, 0), 1), ((8, 0, 0), 2), ((0, -22, 0), 1), ((9, 12, 0), 1)]
)
def test_a_streak_is_focal_length_times_travel_over_depth(velocity, depth_m):
    part = [moving(0.2 * depth_m, 0.2 * depth_m, (0, 0, depth_m), velocity)]
    frame, still = shot(part, Shutter(exposure_s=0.01)), shot(part, None)
    for axis, speed in ((1, velocity[0]), (0, velocity[1])):
        length_px, offset_px = streak(frame, still, axis)
        assert length_px == pytest.approx(FOCAL * abs(speed) * 0.01 / depth_m, abs=0.35)
        assert offset_px == pytest.approx(0, abs=0.05)
    assert (frame.labels.ids == still.labels.ids).all()


def test_what_keeps_pace_with_the_shutter_leaves_a_longer_streak():
    part = [moving(0.2, 0.15, (0, 0, 1), (0, 8, 0))]
    frame, sharp = shot(part, Shutter(0.01, 0.03)), shot(part, Shutter(0, 0.03))
    assert streak(frame, sharp, 0)[0] == pytest.approx(8 / (1 - 800 * 0.03 / HEIGHT), abs=0.35)


def test_what_stands_still_in_front_stays_sharp():
    post = replace(card(0.05, 1, at(z=0.5)), material=BLACK)
    wall = replace(card(4, 4, at(z=1)), velocity_m_s=(10, 0, 0))
    frame, still = shot([wall, post], Shutter(exposure_s=0.01)), shot([wall, post], None)
    inner = cv2.erode((still.labels.ids == 2).astype(np.uint8), np.ones((1, 3))) > 0
    assert inner.any() and frame.radiance[:, inner].max() < 0.02


def test_only_motion_against_the_camera_counts():
    shutter, part = Shutter(0.01, 0.03), moving(0.403, 0.607, (0.013, 0.021, 1), (7.1, 0, 0))
    at_rest = replace(part, velocity_m_s=AT_REST)
    assert (shot([part], shutter, (7.1, 0, 0)).radiance == shot([at_rest], None).radiance).all()
    panned, passing = shot([at_rest], shutter, (-7.1, 0, 0)), shot([part], shutter)
    np.testing.assert_allclose(panned.radiance, passing.radiance, atol=1e-5)
