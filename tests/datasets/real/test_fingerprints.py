import base64

import cv2
import numpy as np
import pytest

from simreal_gen.core.errors import SimrealError
from simreal_gen.datasets.real.fingerprints import FingerprintSet, fingerprint
from simreal_gen.datasets.shards.manifest import TunedPhoto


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


def test_a_change_of_any_size_in_one_cell_tells_two_photos_apart():
    plain = np.full((64, 64, 3), 20, np.uint8)
    known = FingerprintSet([fingerprint(plain)])
    for step in range(11, 236):
        changed = plain.copy()
        changed[10:12, 30:32] += step
        assert known.find(changed) is None and known.find(plain + step) is None


def test_a_fingerprint_tells_nothing_of_how_its_photo_looks():
    """The best linear decoder, learnt from 2,000 pictures, does no better than their mean."""
    coarse = np.random.default_rng(0).integers(60, 200, (2400, 4, 4, 1), np.uint8)
    photos = (cv2.resize(one.repeat(3, axis=2), (64, 64)) for one in coarse)
    texts = np.array([list(fingerprint(photo).encode()) for photo in photos], float)
    texts, pictures = np.c_[texts, np.ones(len(texts))], coarse.reshape(-1, 16).astype(float)
    decoder = np.linalg.lstsq(texts[:2000], pictures[:2000])[0]
    assert (texts[2000:] @ decoder - pictures[2000:]).std() > pictures.std()


def test_a_stored_thumbnail_is_read_as_a_fingerprint_without_its_name():
    rgb = frame((100, 100))
    grey = cv2.resize(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), (32, 32), interpolation=cv2.INTER_AREA)
    stored = {"name": "cell 7.png", "fingerprint": base64.b64encode(grey.tobytes()).decode()}
    assert TunedPhoto(**stored).model_dump() == {"fingerprint": fingerprint(rgb)}


def test_the_fingerprints_in_users_files_keep_their_meaning():
    ramp = (np.arange(32 * 32 * 3) % 251).astype(np.uint8).reshape(32, 32, 3)
    assert fingerprint(ramp)[-24:] == "drouhhs-e7e66d17641ecd10"
