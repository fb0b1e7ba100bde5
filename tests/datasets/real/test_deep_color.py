import cv2
import numpy as np
import pytest

from simreal_gen.datasets.real.photos import load_rgb


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("top", [1023, 4095, 65535])
def test_deep_colour_fills_8_bits(tmp_path, suffix, top):
    path = tmp_path / f"photo.{suffix}"
    cv2.imwrite(str(path), np.full((4, 6, 3), (0, top // 5, top), np.uint16))
    np.testing.assert_allclose(load_rgb(path)[0, 0], (255, 51, 0), atol=1)


def test_a_dark_8_bit_photo_stays_dark(tmp_path):
    cv2.imwrite(str(tmp_path / "photo.png"), np.full((4, 6, 3), 9, np.uint8))
    assert (load_rgb(tmp_path / "photo.png") == 9).all()
