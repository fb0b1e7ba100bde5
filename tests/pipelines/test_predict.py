from unittest.mock import Mock

import numpy as np
import pytest
from pycocotools.coco import COCO

import simreal_gen
from simreal_gen.datasets.real.image_set import open_image_set
from simreal_gen.datasets.real.masks import from_pixels, to_pixels
from simreal_gen.evaluation.detections import Detections
from tests.datasets.real.test_video import write_video
from tests.evaluation import plates
from tests.evaluation.test_detection_files import color_predictor
from tests.training.shapes import write_backbone


@pytest.mark.slow
def test_the_split_taken_and_photos_of_another_size_are_pointed_out(tmp_path):
    shots, model = plates.shoot(2, 0), tmp_path / "model"
    keys = {"steps": 1, "batch_size": 2, "crop_size": 96, "workers": 0, "device": "cpu"}
    data = plates.write_shards(tmp_path / "data", shots)
    simreal_gen.train(data=data, out=model, backbone=write_backbone(tmp_path), **keys)
    real = plates.write_yolo(plates.write_yolo(tmp_path / "real", shots), shots, split="train")
    found = simreal_gen.predict(model=model, images=real, out=tmp_path / "found")
    assert len(found.notes) == 1 and "Took the split" in str(found)

    plates.save_image(real / "images/val/photo0.png", shots[0].rgb.repeat(2, 0).repeat(2, 1))
    warning = "1 of 2 images have a size such as 384 x 256, but the model was trained on 192 x 128"
    assert warning in str(simreal_gen.predict(model=model, images=real, out=found.out))
    assert warning in str(simreal_gen.eval(model=model, real=real, out=tmp_path / "eval"))

    video = write_video(tmp_path / "cell.mp4", 9)
    found = simreal_gen.predict(model=model, images=video, max_frames=3, out=found.out)
    names = sorted(path.name for path in (found.out / "overlays").iterdir())
    assert names == [f"000000_00000{number}_frame_{number}.jpg" for number in (0, 4, 8)]


@pytest.mark.parametrize("kind", ["boxes", "masks"])
def test_prelabels_are_read_back_by_us_and_by_pycocotools(kind, tmp_path, monkeypatch):
    shots = plates.shoot(2, 0)
    pieces = np.zeros(shots[0].rgb.shape[:2], bool)
    pieces[10:30, 10:20] = pieces[12:28, 40:50] = True
    pieces[15:20, 13:16] = False
    boxes = np.array([[10.0, 10, 40, 20], [10, 10, 40, 20], [60, 60, 9, 9], [90, 9, 9, 9]])
    masks = [from_pixels(mask) for mask in (pieces, pieces, ~pieces & pieces, pieces)]
    found = Detections(boxes, np.array([0.9, 0.5, 0.45, 0.1]), np.array([2, 5, 5, 2]), masks)
    model = Mock(classes={2: "Schräubchen", 5: "nut"})
    model.timed.side_effect = [
        (Mock(placement=None, detections=Mock(return_value=one)), 0.1)
        for one in (found, Detections.empty())
    ]
    model.info = {"masks": True, "camera": {"width": 192, "height": 128}}
    monkeypatch.setattr("simreal_gen.training.inference.model.Predictor", Mock(return_value=model))
    keys = {"model": "m", "images": plates.write_yolo(tmp_path / "real", shots), "prelabels": kind}
    result = simreal_gen.predict(**keys, out=tmp_path / "found")
    assert "model-labelled" in str(result)

    ours = open_image_set(result.out / "prelabels", labels=True)
    assert ours.classes == model.classes and (ours[1].load() == shots[1].rgb).all()
    assert [truth.obj_ids.tolist() for truth in ours.labels] == [[2, 5], []]
    assert (ours[0].labels.boxes == boxes[[0, 2]]).all() and ours.has_masks == (kind == "masks")
    coco = COCO(result.out / "prelabels" / "annotations.json")
    assert len(coco.imgs) == 2 and coco.anns[1]["bbox"] == boxes[0].tolist()
    if kind == "masks":
        assert len(coco.anns[1]["segmentation"]) == 1
        assert (coco.annToMask(coco.anns[1]) == pieces).all()
        assert (to_pixels(ours[0].load_masks()[0]) == pieces).all()
    with pytest.raises(simreal_gen.SimrealError, match="prelabels exists"):
        simreal_gen.predict(**keys, out=result.out)


def test_a_run_that_fails_changes_nothing(tmp_path, monkeypatch):
    model = Mock(return_value=color_predictor())
    monkeypatch.setattr("simreal_gen.training.inference.model.Predictor", model)
    photos, out = tmp_path / "photos", tmp_path / "found"
    first, second = (
        plates.save_image(photos / f"{k}.jpg", shot.rgb)
        for k, shot in enumerate(plates.shoot(2, 0))
    )

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in out.rglob("*")}

    for _ in range(2):  # into a new folder, then over results
        before = contents()
        (photos / "2.jpg").write_bytes(first.read_bytes()[:1000])
        with pytest.raises(simreal_gen.SimrealError, match=r"2\.jpg"):
            simreal_gen.predict(model="m", images=photos, out=out)
        assert contents() == before
        (photos / "2.jpg").unlink()
        result = simreal_gen.predict(model="m", images=photos, out=out)
        assert (result.out / "detections.json").is_file()
        assert len(list(out.glob("overlays/*"))) == result.images
        second.unlink(missing_ok=True)
