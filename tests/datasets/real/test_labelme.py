import base64
import io

import numpy as np
import pytest
from PIL import Image

from simreal_gen.core.errors import SimrealError
from simreal_gen.datasets.real.image_set import open_image_set
from simreal_gen.datasets.real.masks import to_pixels
from tests.datasets.real import tool_exports as tools
from tests.datasets.real.test_tool_exports import SHOTS, assert_holds_the_shots
from tests.datasets.real.tool_exports import labelme_shape as shape
from tests.evaluation.plates import save_image, save_json


def read(folder, *shapes):
    tools.save_photos(folder, SHOTS[:1])
    return open_image_set(tools.save_labelme(folder / "photo0.json", shapes), labels=True)


def square(x, y, side=10):
    return [[x, y], [x + side, y], [x + side, y + side], [x, y + side]]


def test_outlines_become_masks_and_a_group_is_one_part(tmp_path):
    Image.fromarray(np.uint8([[1, 0, 0], [1, 1, 1]])).save(png := io.BytesIO(), "PNG")
    images = read(
        tmp_path,
        shape("nut", "polygon", square(10, 10), group_id=0),
        shape("nut", None, square(40, 20), group_id=0),
        shape("bolt", "circle", [[100, 60], [112, 76]], group_id=0),
        shape("nut", "mask", [[5, 7], [7, 8]], mask=base64.b64encode(png.getvalue()).decode()),
        shape("tip", "point", [[3, 3]], group_id=0),
        shape("edge", "linestrip", square(0, 0)),
    )
    boxes = [[10, 10, 40, 20], [80, 40, 40, 40], [5, 7, 3, 2]]
    assert images[0].labels.boxes == pytest.approx(np.array(boxes))
    group, disc, patch = map(to_pixels, images[0].load_masks())
    assert group.sum() == 200 and disc.sum() == pytest.approx(np.pi * 400, rel=0.02)
    assert patch[7:9, 5:8].tolist() == [[1, 0, 0], [1, 1, 1]] and patch.sum() == 4
    assert images.classes == {0: "bolt", 1: "nut"} and "1 linestrip, 1 point" in images.notes[0]


def test_x_anylabeling_s_boxes_stay_apart_and_may_be_difficult(tmp_path):
    truth = read(
        tmp_path,
        shape("nut", "rectangle", square(10, 10), group_id=1, difficult=False),
        shape("nut", "rectangle", square(40, 10), group_id=1, difficult=True, flags=None),
        shape("nut", "rotation", [[50, 40], [60, 50], [50, 60], [40, 50]], direction=0.8),
        shape("nut", "cuboid", square(70, 70) + square(75, 65)),
    ).labels[0]
    boxes = [[10, 10, 10, 10], [40, 10, 10, 10], [40, 40, 20, 20], [70, 65, 15, 15]]
    assert (truth.boxes.tolist(), truth.ignore.tolist()) == (boxes, [0, 1, 0, 0])


def test_the_list_of_labels_orders_classes_and_ignore_covers_them_all(tmp_path):
    tools.save_text(tmp_path / "labels.txt", "__ignore__\n_background_\nnut\nbolt\n")
    images = read(
        tmp_path, shape("bolt", "polygon", square(0, 0)), shape("__ignore__", None, square(20, 0))
    )
    truth = images.labels[0]
    assert images.classes == {0: "nut", 1: "bolt"}
    assert (truth.obj_ids.tolist(), truth.crowd.tolist()) == ([1, 0, 1], [0, 1, 1])


def test_a_resized_photo_gives_way_to_the_embedded_one(tmp_path):
    tools.write_labelme(tmp_path, SHOTS, embedded=True)
    save_image(tmp_path / "photo1.png", SHOTS[1].rgb[::2, ::2])
    save_json(tmp_path / "camera.json", {"fx": 200})
    assert_holds_the_shots(open_image_set(tmp_path, labels=True))


@pytest.mark.parametrize(
    ("drawn", "message"),
    [
        (shape("nut", "spline", square(0, 0)), "shape_type 'spline' is not read"),
        (shape(None, "polygon", square(0, 0)), "label is empty"),
        (shape(" ", "polygon", square(0, 0)), "label is empty"),
        (shape("nut", "rectangle", [[1, 2]]), "cannot have 1 points"),
        (shape("nut", "mask", square(0, 0)[::2], mask="AAAA"), "cannot read this image"),
    ],
)
def test_a_shape_that_cannot_be_read_is_named(tmp_path, drawn, message):
    with pytest.raises(SimrealError, match=rf"photo0\.json, shape 1: .*{message}"):
        read(tmp_path, drawn)


def test_labels_that_differ_only_in_case_are_pointed_out(tmp_path):
    images = read(tmp_path, *(shape(name, None, square(0, 0)) for name in ("nut", "Nut", "bolt")))
    assert images.notes == ["Nut, nut differ only in case, and count as classes of their own."]


@pytest.mark.parametrize(("start", "end"), [(0, 0), (0, 60), (0, 200), (5, None)])
def test_a_cut_file_is_an_error_not_an_image_without_parts(tmp_path, start, end):
    file = tools.write_labelme(tmp_path, SHOTS) / "photo1.json"
    file.write_text(file.read_text()[start:end])
    with pytest.raises(SimrealError, match=r"photo1\.json.*not valid JSON"):
        open_image_set(tmp_path, labels=True)
