import cv2
import numpy as np
import pytest

from simreal_gen.datasets.loading.index import ShardIndex
from simreal_gen.datasets.loading.targets import tight_boxes
from simreal_gen.training.data import crops
from simreal_gen.training.data.crops import Cropper, Example, augment_photometric, recolor_regions
from simreal_gen.training.data.scales import Pyramid, choose_pyramid
from simreal_gen.training.data.stream import BatchStream, ShardExamples
from tests.training.shapes import COLOURS


def cropper(scale=1.0, **keys):
    return Cropper(96, Pyramid((scale,), scale, 72), **keys)


def one_plate(box, visible=None, size=(200, 160)):
    ids = np.zeros(size[::-1], np.uint16)
    x0, y0, x1, y1 = visible or box
    ids[y0:y1, x0:x1] = 1
    fraction = ids.sum() / ((box[2] - box[0]) * (box[3] - box[1]))
    rgb = np.repeat(ids[..., None] * 255, 3, axis=2).astype(np.uint8)
    return Example(rgb, ids, np.float32([box]), np.array([0]), np.array([fraction]))


def centroid(weights):
    rows, columns = np.indices(weights.shape) + 0.5
    return np.array([(weights * columns).sum(), (weights * rows).sum()]) / weights.sum()


@pytest.mark.parametrize("scale", [0.7, 1.0, 1.6])
def test_boxes_follow_pixels_to_a_tenth_of_a_pixel(scale, monkeypatch):
    monkeypatch.setattr(crops, "augment_photometric", lambda rgb, rng: rgb)
    monkeypatch.setattr(crops, "recolor_regions", lambda *args: None)
    monkeypatch.setattr(crops, "_occlude", lambda *args: None)
    example, checked = one_plate((90, 70, 111, 88), size=(300, 300)), 0
    for seed in range(30):
        crop = cropper(scale)(example, np.random.default_rng(seed))
        if len(crop.boxes) and crop.boxes.min() > 2 and crop.boxes.max() < 94:
            centre = crop.boxes.reshape(2, 2).mean(axis=0)
            assert centroid(crop.rgb[..., 0].astype(float)) == pytest.approx(centre, abs=0.1)
            assert tight_boxes(crop.ids, 1) == pytest.approx(crop.boxes, abs=0.501)
            checked += 1
    assert checked > 15


def test_labels_stay_together_in_any_training_crop(shapes, monkeypatch):
    monkeypatch.setattr(crops, "augment_photometric", lambda rgb, rng: rgb)
    monkeypatch.setattr(crops, "recolor_regions", lambda *args: None)
    examples = ShardExamples(ShardIndex(shapes, "all"), "amodal", 0)
    for position in range(60):
        crop = cropper()(examples(position), np.random.default_rng(position))
        assert len(crop.boxes) == len(crop.labels) == len(crop.valid) == crop.ids.max()
        shown = tight_boxes(crop.ids, len(crop.boxes))
        assert (shown[:, :2] >= crop.boxes[:, :2] - 1).all()
        assert (shown[:, 2:] <= crop.boxes[:, 2:] + 1).all()
        for index in np.flatnonzero(crop.valid):
            colour = np.median(crop.rgb[crop.ids == index + 1], axis=0)
            assert colour == pytest.approx(list(COLOURS.values())[crop.labels[index]], abs=30)


def test_a_hidden_side_keeps_its_box_and_a_side_outside_the_image_is_cut():
    example = one_plate((-10, 20, 50, 60), visible=(0, 20, 25, 60), size=(80, 80))
    crop = cropper(augment=False)(example, np.random.default_rng(0))
    assert crop.boxes.tolist() == [[0, 20, 50, 60]]
    assert crop.cut.tolist() == [[True, False, False, False]]
    assert crop.rgb.shape == (96, 96, 3) and tuple(crop.rgb[90, 90]) == crops.PAD_RGB
    visible = cropper(augment=False, boxes="visible")(example, np.random.default_rng(0))
    assert visible.boxes.tolist() == [[0, 20, 25, 60]]


def test_a_barely_visible_part_is_listed_but_not_wanted():
    example = one_plate((10, 20, 70, 60), visible=(10, 20, 14, 60), size=(80, 80))
    assert cropper(augment=False)(example, np.random.default_rng(0)).valid.tolist() == [False]


def test_the_look_changes_but_edges_stay_and_red_stays_red():
    rgb = np.full((64, 64, 3), 60, np.uint8)
    rgb[20:44, 20:44] = 220, 90, 90
    looks = np.array(
        [augment_photometric(rgb, np.random.default_rng(seed)) for seed in range(300)], float
    )
    mean = looks.mean(axis=(0, 3))
    assert centroid((mean - mean[:8].mean())[14:50, 14:50]) == pytest.approx((18, 18), abs=0.1)
    colours = looks[:, 28:36, 28:36].mean(axis=(1, 2))
    assert (colours[:, 0] > colours[:, 1:].max(axis=1) + 20).mean() > 0.95
    assert colours.std(axis=0).min() > 10


def test_no_two_training_crops_are_alike_and_a_step_repeats(shapes):
    def batches(start, workers=0, seed=0):
        examples = ShardExamples(ShardIndex(shapes, "all"), "amodal", seed)
        stream = BatchStream(examples, cropper(), list, 2, (seed,))
        return [[c.rgb.tobytes() for c in batch] for batch in stream.batches(start, 40, workers)]

    first = batches(0)
    assert len({crop for batch in first for crop in batch}) == 80
    assert batches(11, workers=2) == first[11:]
    assert batches(39, seed=1) != first[39:]


@pytest.mark.parametrize("median", [15, 40, 90, 400, 1500])
def test_parts_of_any_size_get_a_scale_that_suits_and_believes_them(median):
    sizes = median * np.geomspace(0.5, 6, 200) / np.sqrt(3)
    pyramid = choose_pyramid(sizes, 256)
    assert 47 <= median * pyramid.working <= 129
    assert (pyramid.working == 1) == (median == 90)
    for size in sizes[20:-2]:
        scale = pyramid.scale_for(size)
        low, high = pyramid.size_range(scale)
        assert scale in pyramid.scales and low < size < high and 17 < size * scale <= 192


def test_the_background_takes_any_hue_and_a_part_keeps_about_its_own():
    ids = np.zeros((24, 24), np.uint16)
    ids[8:16, 8:16] = 1
    hues = []
    for seed in range(60):
        rgb = np.full((24, 24, 3), (60, 120, 60), np.uint8)
        recolor_regions(rgb, ids, np.random.default_rng(seed))
        hues.append(2.0 * cv2.cvtColor(rgb, cv2.COLOR_RGB2HSV)[[12, 2], [12, 2], 0] - 120)
    part, background = np.abs(hues).max(axis=0)
    assert 0 < part < 20 and background > 150
