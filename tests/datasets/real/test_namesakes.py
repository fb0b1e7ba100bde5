"""Sets in which depth, masks or other photos have the names of the labelled photos."""

import shutil

import numpy as np
import pytest

from simreal_gen.core.errors import SimrealError
from simreal_gen.datasets.real.image_set import open_image_set
from tests.datasets.real import tool_exports as tools
from tests.evaluation import plates
from tests.evaluation.plates import save_image

SHOTS, OTHERS = plates.shoot(2, 0), plates.shoot(2, 1)
WRITERS = {
    "yolo": lambda root: plates.write_yolo(root, SHOTS, names=None, split=""),
    "voc": lambda root: tools.write_voc(root, SHOTS, "images"),
    "labelme": lambda root: tools.write_labelme(root, SHOTS, "images", "labels"),
    "coco": lambda root: plates.write_coco(root, SHOTS),
    "cvat": lambda root: tools.write_cvat(root, SHOTS),
}


def write(layout, root, folder):
    WRITERS[layout](root)
    (root / "images").rename(root / folder)


def save_twins(folder, kind="depth", count=2):
    depth = SHOTS[0].rgb[..., 0].astype(np.uint16) + 500
    pixels = depth if kind == "depth" else SHOTS[0].mask(0).astype(np.uint8)
    for index in range(count):
        save_image(folder / f"photo{index}.png", pixels)


def folders(root, labels=True):
    return [i.load.path.parent.relative_to(root).as_posix() for i in open_image_set(root, labels)]


@pytest.mark.parametrize("layout", WRITERS)
@pytest.mark.parametrize("folder", ["images", "rgb"])
@pytest.mark.parametrize("kind", ["depth", "masks"])
def test_depth_and_masks_get_no_labels(tmp_path, layout, folder, kind):
    write(layout, tmp_path, folder)
    keys = [item.key for item in open_image_set(tmp_path, True)]
    save_twins(tmp_path / kind, kind, count=3)
    for labels in (True, False):
        assert folders(tmp_path, labels) == [folder] * 2
        assert [item.key for item in open_image_set(tmp_path, labels)] == keys


@pytest.mark.parametrize("layout", WRITERS)
def test_labels_that_fit_two_cameras_are_refused(tmp_path, layout):
    write(layout, tmp_path, "right")
    tools.save_photos(tmp_path / "left", OTHERS)
    with pytest.raises(SimrealError, match=r"left/photo0\.png .*right/photo0\.png"):
        open_image_set(tmp_path, True)
    (tmp_path / "right").rename(tmp_path / "images")
    assert folders(tmp_path) == ["images"] * 2


def test_yolo_predicts_on_every_photo_and_on_nothing_else(tmp_path):
    write("yolo", tmp_path, "right")
    tools.save_photos(tmp_path / "left", OTHERS)
    save_twins(tmp_path / "depth/right")
    assert folders(tmp_path, False) == ["left", "left", "right", "right"]


def test_depth_does_not_stand_in_for_a_deleted_yolo_photo(tmp_path):
    write("yolo", tmp_path, "rgb")
    save_twins(tmp_path / "depth")
    (tmp_path / "rgb/photo1.png").unlink()
    assert folders(tmp_path) == ["rgb"]


@pytest.mark.parametrize("days", [["day2"], ["day1", "day2"]])
@pytest.mark.parametrize("place", ["images/{}/cam0", "{}/rgb"])
def test_label_folders_lead_to_image_folders_of_their_names(tmp_path, days, place):
    tools.save_photos(tmp_path / place.format("day1"), OTHERS)
    for day in days:
        tools.write_voc(tmp_path, SHOTS, place.format(day), f"annotations/{day}/cam0")
    assert folders(tmp_path)[::2] == [place.format(day) for day in days]


@pytest.mark.parametrize("tag", ["<path>C:\\me\\Right\\a.png</path>", "<folder>right</folder>"])
def test_the_folder_that_voc_states_decides_unless_the_photo_lies_beside_it(tmp_path, tag):
    write("voc", tmp_path, "right")
    tools.save_photos(tmp_path / "left", OTHERS)
    for file in list(tmp_path.glob("Annotations/*")):
        file.write_text(file.read_text().replace("<filename>", f"{tag}<filename>"))
    assert folders(tmp_path) == ["right"] * 2
    shutil.copytree(tmp_path / "Annotations", tmp_path / "left", dirs_exist_ok=True)
    shutil.rmtree(tmp_path / "Annotations")
    assert folders(tmp_path) == ["left"] * 2


def test_masks_among_the_label_files_are_not_the_photos(tmp_path):
    save_twins(tmp_path / "annotations/trimaps", "masks")
    for index, shot in enumerate(SHOTS):
        save_image(tmp_path / f"images/photo{index}.jpg", shot.rgb)
        text = tools.voc_text(shot, f"photo{index}.jpg")
        tools.save_text(tmp_path / f"annotations/xmls/photo{index}.xml", text)
    assert folders(tmp_path) == ["images"] * 2


@pytest.mark.parametrize("layout", WRITERS)
def test_a_labelled_set_without_a_camera_keeps_its_depth_frames(tmp_path, layout):
    write(layout, tmp_path, "images")
    save_twins(tmp_path / "depth")
    assert open_image_set(tmp_path, None).depth_files == sorted(tmp_path.glob("depth/*"))
    tools.save_photos(tmp_path / "depth", OTHERS)  # as a viewer colours it
    assert not open_image_set(tmp_path, None).depth_files


def test_a_stated_split_outside_its_yaml_does_not_score_a_photos_copy_as_empty(tmp_path):
    write("yolo", tmp_path / "set", "images")
    tools.save_photos(tmp_path / "set/vis", OTHERS)
    save_twins(tmp_path / "set/depth")
    (file := tmp_path / "cfg/data.yaml").parent.mkdir()
    file.write_text(f"path: {tmp_path}\nval: set\nnames: [a, b, c]\n")
    assert [item.load.path.parent.name for item in open_image_set(file, True)] == ["images"] * 2


def test_photos_that_coco_omits_are_not_learnt_from_and_need_not_be_readable(tmp_path):
    write("coco", tmp_path, "images")
    save_image(tmp_path / "images/more.png", OTHERS[0].rgb)
    counts = [len(open_image_set(tmp_path, False, purpose=each)) for each in ("score", "learn")]
    assert counts == [3, 2]
    (tmp_path / "rejects").mkdir()
    (tmp_path / "rejects/photo0.bmp").touch()
    assert "Took only the photos" in open_image_set(tmp_path, False).notes[-1]
