import json
import shutil

import numpy as np
import pytest
from PIL import Image, ImageOps

import simreal_gen
from simreal_gen import SimrealError
from simreal_gen.datasets.real.image_set import open_image_set
from simreal_gen.datasets.real.masks import from_pixels, to_pixels
from simreal_gen.evaluation.detections import Detections
from simreal_gen.evaluation.turning import as_labelled
from simreal_gen.pipelines.predict import PredictConfig, _predict_all
from simreal_gen.training.inference.prediction import Prediction
from tests.datasets.real import tool_exports as tools
from tests.evaluation import plates
from tests.evaluation.plates import HEIGHT, NAMES, WIDTH, edit_json, save_json

SHOTS = plates.shoot(3, 0)


class ColorPredictor(plates.ColorDetector):
    def timed(self, rgb, *_):
        found = self(rgb)
        corners = np.hstack([found.boxes[:, :2], found.boxes[:, :2] + found.boxes[:, 2:]])
        return Prediction(corners, found.scores, found.obj_ids, rgb.shape[:2], None), 0.0


def color_predictor(names=NAMES):
    detector = ColorPredictor(names)
    detector.info |= {"camera": {"width": WIDTH, "height": HEIGHT}}
    return detector


def predict(images, out, names=NAMES):
    detector = color_predictor(names)
    config = PredictConfig(model="", images=str(images), out=str(out), overlays=0)
    out.mkdir(exist_ok=True)
    _predict_all(detector, open_image_set(images, labels=False), config, out)
    return out / "detections.json"


def renumbered_coco(root, new_id=lambda old: 2 - old, new_class=lambda old: old, **keys):
    def change(content):
        for rows, key in ((content["images"], "id"), (content["annotations"], "image_id")):
            for row in rows:
                row[key] = new_id(row[key])
        for rows, key in ((content["categories"], "id"), (content["annotations"], "category_id")):
            for row in rows:
                row[key] = new_class(row[key])

    return edit_json(plates.write_coco(root, SHOTS, **keys) / "annotations.json", change)


def rows(image_id=lambda index: index, **fields):
    return [
        {"image_id": image_id(index), "category_id": obj_id, "bbox": box, "score": 0.9}
        | {key: value(index, box) for key, value in fields.items()}
        for index, shot in enumerate(SHOTS)
        for obj_id, box in zip(shot.ids, shot.boxes, strict=True)
    ]


@pytest.fixture
def score(tmp_path):
    def run(found, real, **keys):
        file = (
            save_json(tmp_path / "found.json", found) if isinstance(found, list | dict) else found
        )
        return simreal_gen.eval(detections=file, real=real, out=tmp_path / "out", **keys)

    return run


def assert_perfect(result):
    assert (result.ap, result.metrics["warnings"]) == (pytest.approx(1), [])


def only_ids(file):
    keys = ("scene_id", "image_id", "category_id", "score", "bbox")
    return save_json(file, [{k: row[k] for k in keys} for row in json.loads(file.read_text())])


@pytest.mark.parametrize(
    "keep",
    [
        lambda file: file,
        lambda file: file.parent,
        lambda file: shutil.move(file, file.parent.with_name("moved.json")),
        only_ids,
    ],
)
def test_predictions_on_a_folder_are_paired_by_the_names_of_files_and_classes(
    tmp_path, score, keep
):
    real = renumbered_coco(tmp_path / "real", new_class=lambda old: 2**62 - old)
    found = predict(tmp_path / "real/images", tmp_path / "found")
    assert_perfect(score(keep(found), real))


def test_namesakes_are_told_apart_by_their_folders(tmp_path, score):
    def change(content):
        for image in content["images"]:
            image["file_name"] = f"cam{2 - image['id']}/photo0.png"

    real = edit_json(renumbered_coco(tmp_path / "real"), change)
    for index, shot in enumerate([*SHOTS, SHOTS[0]]):
        tools.save_photos(tmp_path / f"real/images/cam{index}", [shot])
    result = score(predict(tmp_path / "real/images", tmp_path / "found"), real)
    assert result.ap == pytest.approx(1) and "4 images that the set lacks" in str(result)
    assert_perfect(score(predict(real, tmp_path / "found"), real))
    with pytest.raises(SimrealError, match=r"cam2/photo0\.png and cam1/photo0\.png .* both fit"):
        score(predict(tmp_path / "real/images/cam0", tmp_path / "found"), real)


def test_other_photos_are_refused_and_missing_ones_named(tmp_path, score):
    real = renumbered_coco(tmp_path / "real")
    tools.save_photos(tmp_path / "other", SHOTS, "other{}.png")
    with pytest.raises(SimrealError, match=r"about other images.*'other0\.png'"):
        score(predict(tmp_path / "other", tmp_path / "found"), real)
    tools.save_photos(tmp_path / "some", SHOTS[:2])
    result = score(predict(tmp_path / "some", tmp_path / "found"), real)
    assert "not predicted, so their parts count as missed: photo2.png" in str(result)


@pytest.mark.parametrize("write", [plates.write_bop, plates.write_shards, tools.write_voc])
def test_predictions_on_a_labelled_set_fit_it(tmp_path, score, write):
    real = write(tmp_path / "real", SHOTS)
    assert_perfect(score(predict(real, tmp_path / "found"), real))


def test_a_whole_coco_file_of_detections_names_its_images_and_classes(tmp_path, score):
    other = renumbered_coco(tmp_path / "other", new_class=lambda old: 4 - old)
    edit_json(other, lambda content: [row.update(score=0.5) for row in content["annotations"]])
    assert_perfect(score(other, plates.write_yolo(tmp_path / "real", SHOTS)))


@pytest.mark.parametrize("new_id", [lambda old: 2**62 + old, lambda old: f"c0ffee-{2 - old}"])
def test_ids_may_be_long_or_text(tmp_path, score, new_id):
    real = renumbered_coco(tmp_path / "real", new_id)
    result = score(rows(new_id), real)
    assert_perfect(result)
    assert_perfect(score(result.out / "detections.json", real))


@pytest.mark.parametrize("new_id", [lambda old: old + 1, lambda old: 2 - old, lambda old: old + 50])
@pytest.mark.parametrize("by_stem", [True, False])
def test_a_number_is_an_id_or_a_stem_as_the_boxes_show(tmp_path, score, new_id, by_stem):
    real = renumbered_coco(tmp_path / "real", new_id, stem="00")
    assert_perfect(score(rows(int if by_stem else new_id), real))


def test_polygons_are_masks_and_a_turned_box_gives_the_upright_one(tmp_path, score):
    def ring(_, box):
        x, y, w, h = box
        return [x, y, x + w, y, x + w, y + h, x, y + h]

    real = renumbered_coco(tmp_path / "real", int, masks=True)
    result = score(rows(segmentation=lambda *found: [ring(*found)]), real)
    assert result.metrics["masks"]["ap"] == pytest.approx(1)
    result = score(rows(poly=ring, bbox=lambda *_: None), real)
    assert result.ap == pytest.approx(1) and result.metrics["masks"] is None


def test_many_crowds_are_pointed_out(tmp_path, score):
    real = renumbered_coco(tmp_path / "real", int)
    edit_json(real, lambda content: [row.update(iscrowd=1) for row in content["annotations"][:3]])
    assert "3 of 12 labels are marked as crowds" in score(rows(), real).metrics["warnings"][0]


def test_photos_that_a_coco_file_does_not_list_are_predicted_or_counted(tmp_path, score):
    file = renumbered_coco(real := tmp_path / "real")
    for name in ("images/new.png", "later/photo0.png"):
        plates.save_image(real / name, SHOTS[1].rgb)
    images = open_image_set(real, labels=False)
    assert [(i.image_id, i.name) for i in images][2:] == [(2, "photo0.png"), (3, "new.png")]
    assert "Left out 1 photos" in images.notes[1] and "later/photo0.png" in images.notes[1]
    assert score(predict(real, tmp_path / "found"), real).ap == pytest.approx(1)

    assert len(open_image_set(file, labels=False)) == 3
    file.rename(real / "train.json")
    images = open_image_set(real, labels=False, purpose="learn")
    assert len(images) == 3 and "Left out 2 photos" in images.notes[0]


def turned_coco(root, orientation):
    """The labels are drawn on the stored pixels."""
    plates.write_coco(root, SHOTS)
    exif = Image.Exif()
    exif[0x0112] = orientation
    for index, shot in enumerate(SHOTS):
        plates.save_image(root / f"images/photo{index}.png", shot.rgb, exif=exif)
    return root


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_predictions_on_upright_photos_fit_labels_on_stored_pixels(tmp_path, score, orientation):
    real = turned_coco(tmp_path / "real", orientation)
    for images in (real, real / "images"):
        assert_perfect(score(predict(images, tmp_path / "found"), real))

    mask = Image.fromarray(SHOTS[0].mask(0))
    mask.getexif()[0x0112] = orientation
    upright = from_pixels(np.asarray(ImageOps.exif_transpose(mask)))
    found = Detections(np.ones((1, 4)), np.ones(1), np.ones(1, int), [upright])
    (stored,) = as_labelled(found, (HEIGHT, WIDTH), open_image_set(real, True)[0]).masks
    assert np.array_equal(to_pixels(stored), SHOTS[0].mask(0))


def test_photos_that_exif_turns_under_their_labels_are_counted(tmp_path, score):
    (note,) = score(rows(), turned_coco(tmp_path / "real", 3)).metrics["notes"]
    assert "3 of 3 photos are turned by their EXIF" in note
