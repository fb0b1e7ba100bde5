import pytest

import simreal_gen
from simreal_gen import SimrealError
from tests.datasets.real.tool_exports import write_voc
from tests.evaluation import plates

SHOTS = plates.shoot(3, 0)


def predictions(stems, first=1, with_files=True, classes=(1, 2, 3)):
    return [
        {"image_id": int(stem) if stem.isnumeric() else stem}
        | ({"file_name": f"{stem}.png"} if with_files else {})
        | {"category_id": obj_id - 1 + first, "bbox": box, "score": 0.9}
        for stem, shot in zip(stems, SHOTS, strict=True)
        for obj_id, box in zip(shot.ids, shot.boxes, strict=True)
        if obj_id in classes
    ]


def score(folder, rows, **keys):
    file = plates.save_json(folder / "predictions.json", rows)
    return simreal_gen.eval(detections=file, real=folder / "real", out=folder / "out", **keys)


@pytest.mark.parametrize("write", [plates.write_yolo, plates.write_coco, write_voc])
@pytest.mark.parametrize(("first", "with_files"), [(0, False), (1, False), (1, True)])
def test_each_version_s_predictions_are_scored(tmp_path, write, first, with_files):
    write(tmp_path / "real", SHOTS)
    result = score(tmp_path, predictions(["photo0", "photo1", "photo2"], first, with_files))
    assert result.ap == pytest.approx(1) and not result.metrics["warnings"]


def test_stems_of_digits_are_names_not_ids(tmp_path):
    stems = ["007", "20240101_1200", "0"]
    for file in list(plates.write_yolo(tmp_path / "real", SHOTS).rglob("photo*")):
        file.rename(file.with_stem(stems[int(file.stem[-1])]))
    assert score(tmp_path, predictions(stems, with_files=False)).ap == pytest.approx(1)


def test_a_model_trained_on_an_export_has_the_set_s_classes_by_place(tmp_path):
    plates.write_coco(tmp_path / "real", SHOTS)
    made = plates.write_shards(tmp_path / "set", SHOTS, {4: "bolt", 8: "nut", 9: "washer"})
    rows = predictions(["photo0", "photo1", "photo2"])
    assert score(tmp_path, rows, classes=made).ap == pytest.approx(1)


def test_doubts_are_told(tmp_path):
    plates.write_yolo(tmp_path / "real", SHOTS)
    rows = predictions(["photo0", "photo1", "gone"], with_files=False, classes=(1, 2))
    warnings = " ".join(score(tmp_path, rows).metrics["warnings"])
    assert "such as 'gone'" in warnings and "count from 1" in warnings
    with pytest.raises(SimrealError, match=r"predictions\.json is about other images"):
        score(tmp_path, predictions(["a", "b", "c"]))
    plates.save_image(tmp_path / "real/images/val/photo0.jpg", SHOTS[0].rgb)
    with pytest.raises(SimrealError, match=r"photo0\.jpg and .*photo0\.png"):
        score(tmp_path, rows)


def test_early_versions_count_from_zero_though_class_zero_was_never_found(tmp_path):
    plates.write_yolo(tmp_path / "real", SHOTS)
    stems = ["photo0", "photo1", "photo2"]
    result = score(tmp_path, predictions(stems, first=0, with_files=False, classes=(2, 3)))
    assert result.ap == pytest.approx(2 / 3) and "count from 0" in str(result)


def test_numbered_files_of_a_yolo_set_have_classes_from_one(tmp_path):
    for file in list(plates.write_yolo(tmp_path / "real", SHOTS).rglob("photo*")):
        file.rename(file.with_stem(f"00{file.stem[-1]}"))
    assert score(tmp_path, predictions(["0", "1", "2"], with_files=False)).ap == pytest.approx(1)
