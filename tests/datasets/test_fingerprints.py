import cv2
import numpy as np
import pytest

from simreal_gen.core.errors import SimrealError
from simreal_gen.datasets.fingerprints import FingerprintSet, fingerprint


def frame(part_at, seed=0):
    """A fixed camera's view of a busy cell, with one part 16 px wide."""
    cell = np.random.default_rng(7).integers(40, 140, (60, 80, 3), np.uint8)
    rgb = cv2.resize(cell, (640, 480), interpolation=cv2.INTER_CUBIC)
    rgb[part_at[1] : part_at[1] + 16, part_at[0] : part_at[0] + 16] = 170
    return (rgb + np.random.default_rng(seed).normal(0, 3, rgb.shape)).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize(("quality", "size"), [(30, (640, 480)), (75, (416, 416))])
def test_a_copy_is_found_after_resizing_and_jpeg(quality, size):
    photos = [frame((100, 100)), frame((300, 200))]
    data = cv2.imencode(".jpg", cv2.resize(photos[1], size), [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    assert FingerprintSet(map(fingerprint, photos)).find(cv2.imdecode(data, cv2.IMREAD_COLOR)) == 1


def test_frames_of_a_fixed_camera_differ_once_a_small_part_moves():
    for seed, place in enumerate(np.random.default_rng(0).integers(0, 440, (8, 2))):
        known = FingerprintSet([fingerprint(frame(place))])
        assert known.find(frame(np.add(place, (16, 0)), seed + 1)) is None


def test_an_empty_set_knows_nothing_and_a_damaged_one_is_refused():
    assert FingerprintSet([]).find(frame((0, 0))) is None
    with pytest.raises(SimrealError, match="damaged"):
        FingerprintSet(["abcd"])
