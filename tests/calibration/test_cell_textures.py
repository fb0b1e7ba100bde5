"""Frames become textures, with no pixel of a part left in them."""

from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from simreal_gen import SimrealError, calibrate
from simreal_gen.assets.library import prepare_assets
from simreal_gen.calibration import cell_textures
from simreal_gen.calibration.cell_textures import box_mask, find_lookalikes, write_textures
from simreal_gen.datasets.real.image_set import ImageLabels, make_labels, open_image_set
from simreal_gen.engine.config import load_run_config

CUTTING = {"scene": "tabletop", "cut_textures": True}


def cut_textures(frames):
    return cell_textures.cut_textures(frames, {"brick": 1})


def frame(boxes, size=(120, 160), unlabelled=()):
    """Red parts on stripes of green and blue."""
    rgb = np.zeros((*size, 3), np.uint8)
    rgb[..., 1] = 200
    rgb[:, np.arange(size[1]) // 16 % 2 == 1] = 0, 0, 200
    for x, y, width, height in (*boxes, *unlabelled):
        rgb[max(y, 0) : y + height, max(x, 0) : x + width] = 255, 0, 0
    labels = make_labels(boxes, [1] * len(boxes))
    return SimpleNamespace(load=lambda: rgb, labels=labels), labels.boxes


def labelled(folder):
    """A YOLO set of one frame."""
    for name in ("images", "labels"):
        (folder / name).mkdir(parents=True)
    cv2.imwrite(str(folder / "images" / "a.png"), frame([])[0].load())
    (folder / "labels" / "a.txt").write_text("0 0.5 0.5 0.2 0.2\n")
    return folder


def decoded(content):
    return cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR)[..., ::-1]


@pytest.mark.parametrize("count", [1, 3])
def test_parts_that_never_move_are_painted_over_with_the_cell(count):
    frames = [frame([(60, 40, 30, 30), (-10, -5, 30, 20), (150, 110, 40, 40)])] * count
    finding, files = cut_textures(frames)
    assert finding.is_fitted and len(files) == count and files == cut_textures(frames)[1]
    for rgb in map(decoded, files):
        assert rgb[..., 0].max() < 90
        assert np.median(rgb[40:70, 60:90].max(axis=2)) > 180  # stripes, and not their mean
        assert np.abs(rgb[80:100].astype(int) - frames[0][0].load()[80:100]).mean() < 8


def test_a_part_without_a_box_is_painted_over_too():
    frames = [frame([(20, 20, 24, 24)], unlabelled=[(90 + shift, 70, 30, 20)]) for shift in (0, 9)]
    files = cut_textures(frames)[1]
    assert len(files) == 2 and all(decoded(file)[..., 0].max() < 90 for file in files)


def test_none_is_cut_where_a_part_cannot_be_told_from_the_cell():
    item, boxes = frame([(20, 20, 24, 24)])
    finding, files = cell_textures.cut_textures([(item, boxes)], {"brick": 1, "nut": None})
    assert not files and "No frame has a box around nut" in finding.text
    item.load = lambda: np.full((120, 160, 3), 128, np.uint8)
    finding, files = cut_textures([(item, boxes)])
    assert not files and "differ in colour" in finding.text


def test_real_parts_whose_labels_are_withheld_are_found(real_data):
    photos, rng = open_image_set(real_data / "morobot", True).spread(12), np.random.default_rng(0)
    scale = 512 / photos[0].width
    pictures = [cv2.resize(item.load(), None, fx=scale, fy=scale) for item in photos]
    labels = [replace(truth, boxes=scale * truth.boxes) for truth in photos.labels]
    known = [rng.random(len(truth)) > 0.25 for truth in labels]
    suspects = find_lookalikes(pictures, list(map(ImageLabels.select, labels, known)))
    painted = [
        (mask | box_mask(truth.boxes[keep], mask.shape))[box_mask(box, mask.shape, -0.2)].mean()
        for mask, truth, keep in zip(suspects, labels, known, strict=True)
        for box in truth.boxes[~keep]
    ]
    assert len(painted) > 5 and min(painted) > 0.95 and np.mean(suspects) < 0.8


def test_large_frames_are_shrunk_with_their_boxes():
    (rgb,) = map(decoded, cut_textures([frame([(1501, 901, 333, 333)], (1536, 2048))])[1])
    assert rgb.shape == (768, 1024, 3) and rgb[..., 0].max() < 90


def test_frames_full_of_parts_or_without_a_box_are_left_out():
    full, unlabelled = frame([(0, 0, 160, 80)]), frame([])
    assert len(cut_textures([full, unlabelled, frame([(5, 5, 9, 9)])])[1]) == 1
    for frames, reason in (([full], "under 60 %"), ([unlabelled], "model=")):
        finding, files = cut_textures(frames)
        assert not files and not finding.is_fitted and reason in finding.text


def test_only_its_own_files_are_replaced(tmp_path):
    folder = tmp_path / "cell.textures"
    write_textures(folder, [b"first", b"second"])
    write_textures(folder, [b"third"])
    (kept,) = folder.iterdir()
    kept.write_bytes(b"edited")
    with pytest.raises(SimrealError, match="or it was edited"):
        calibrate(real=labelled(tmp_path / "real"), **CUTTING, out=tmp_path / "cell.yaml")
    assert kept.read_bytes() == b"edited"


def test_they_are_not_written_among_the_frames(tmp_path):
    with pytest.raises(SimrealError, match="lies inside real="):
        calibrate(real=labelled(tmp_path), **CUTTING, out=tmp_path / "out" / "cell.yaml")


def test_they_join_the_users_textures(tmp_path):
    for name, boxes in (("own", [(1, 1, 5, 5)]), ("cell", [(9, 9, 50, 50)])):
        write_textures(tmp_path / name, cut_textures([frame(boxes)])[1])
    keys = {"scene": "tabletop", "n": 1, "textures": tmp_path / "own"}
    alone = prepare_assets(load_run_config(keys))
    both = prepare_assets(load_run_config(keys | {"cell_textures": tmp_path / "cell"}))
    assert len(both.texture_index.textures) == 2 and both.hashes != alone.hashes
    (tmp_path / "emptied").mkdir()
    emptied = load_run_config(keys | {"cell_textures": tmp_path / "emptied"})
    assert prepare_assets(emptied).hashes == alone.hashes
    with pytest.raises(SimrealError, match=r"^cell_textures=.*no such file"):
        prepare_assets(load_run_config(keys | {"cell_textures": tmp_path / "gone"}))
