import importlib.metadata
import importlib.util
import random
import subprocess
import sys

import cv2
import numpy as np
import pytest
from pydantic import ValidationError

from simreal_gen.augment.stage import Augment, augment_image
from simreal_gen.core.config.draw import Draw
from tests.augment.frames import moments

NEUTRAL = {"blur_px": 0, "brightness": 0, "gain": 1, "jpeg_quality": 100}
IMAGE = np.random.default_rng(0).integers(0, 256, (33, 47, 3), np.uint8)


def only(image, **keys):
    return augment_image(image, Augment(**NEUTRAL | keys), Draw("test"))


def test_strength_zero_changes_nothing():
    assert (augment_image(IMAGE, Augment(), Draw("test", 0)) == IMAGE).all()


def test_blur_has_the_set_sigma():
    image = np.zeros((32, 64), np.uint8)
    image[:, 30] = 255
    centre, covariance = moments(only(image, blur_px=1.5))
    assert centre[0] == pytest.approx(30, abs=1e-6)
    assert covariance[0, 0] ** 0.5 == pytest.approx(1.5, rel=0.03)


def test_exposure_has_the_set_gain_and_offset():
    expected = np.clip(1.2 * IMAGE - 25.5, 0, 255)
    assert np.abs(only(IMAGE, gain=1.2, brightness=-0.1) - expected).max() <= 1


def test_compression_is_a_jpeg_round_trip_in_the_right_channel_order():
    _, data = cv2.imencode(".jpg", IMAGE[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, 40))
    assert (only(IMAGE, jpeg_quality=40) == cv2.imdecode(data, cv2.IMREAD_COLOR)[..., ::-1]).all()
    assert only(IMAGE[..., 0].copy(), jpeg_quality=40).shape == IMAGE.shape[:2]


def test_global_random_state_is_neither_read_nor_changed():
    def run(global_seed):
        np.random.seed(global_seed)
        random.seed(global_seed)
        images = [augment_image(IMAGE, Augment(), Draw(f"sample {i}")) for i in range(12)]
        assert np.random.random() == np.random.RandomState(global_seed).random()
        assert random.random() == random.Random(global_seed).random()
        return [image.tobytes() for image in images]

    assert run(1) == run(2)
    assert len(set(run(1))) == 12


@pytest.mark.parametrize("key", ["crop", "flip", "rotate", "transforms", "var_limit"])
def test_geometric_and_unknown_steps_are_refused(key):
    with pytest.raises(ValidationError, match=key):
        Augment(**{key: 1})


def test_the_version_is_pinned():
    installed = importlib.metadata.version("albumentations")
    assert f"albumentations=={installed}" in importlib.metadata.requires("simreal-gen")


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")
def test_the_import_leaves_torch_unloaded_but_usable():
    script = """
import sys
from simreal_gen.augment.stage import import_albumentations
albumentations = import_albumentations()
assert "torch" not in sys.modules and not hasattr(albumentations, "Nothing")
import numpy, torch
assert torch.is_tensor(albumentations.ToTensorV2()(image=numpy.zeros((4, 4, 3)))["image"])
"""
    subprocess.run([sys.executable, "-c", script], check=True)
