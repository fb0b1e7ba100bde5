"""Frames become textures, with no pixel of a part left in them."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from simreal_gen import SimrealError, calibrate
from simreal_gen.assets.library import prepare_assets
from simreal_gen.calibration.cell_textures import cut_textures, write_textures
from simreal_gen.pipelines.run_config import load_run_config


def frame(boxes, size=(120, 160)):
    """Red parts on stripes of green and blue."""
    rgb = np.zeros((*size, 3), np.uint8)
    rgb[..., 1] = 200
    rgb[:, np.arange(size[1]) // 16 % 2 == 1] = 0, 0, 200
    for x, y, width, height in boxes:
        rgb[max(y, 0) : y + height, max(x, 0) : x + width] = 255, 0, 0
    return SimpleNamespace(load=lambda: rgb), np.array(boxes, float).reshape(-1, 4)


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
    with pytest.raises(SimrealError, match="not as `calibrate` left it"):
        calibrate(real=labelled(tmp_path / "real"), scene="tabletop", out=tmp_path / "cell.yaml")
    assert kept.read_bytes() == b"edited"


def test_they_are_not_written_among_the_frames(tmp_path):
    with pytest.raises(SimrealError, match="lies inside real="):
        calibrate(real=labelled(tmp_path), scene="tabletop", out=tmp_path / "out" / "cell.yaml")


def test_they_join_the_users_textures(tmp_path):
    for name, boxes in (("own", [(1, 1, 5, 5)]), ("cell", [(9, 9, 50, 50)])):
        write_textures(tmp_path / name, cut_textures([frame(boxes)])[1])
    keys = {"scene": "tabletop", "n": 1, "textures": tmp_path / "own"}
    alone = prepare_assets(load_run_config(keys), print)
    both = prepare_assets(load_run_config(keys | {"cell_textures": tmp_path / "cell"}), print)
    assert len(both.looks.textures) == 2 and both.hashes != alone.hashes
    (tmp_path / "emptied").mkdir()
    emptied = load_run_config(keys | {"cell_textures": tmp_path / "emptied"})
    assert prepare_assets(emptied, print).hashes == alone.hashes
    with pytest.raises(SimrealError, match=r"^cell_textures=.*no such file"):
        prepare_assets(load_run_config(keys | {"cell_textures": tmp_path / "gone"}), print)
