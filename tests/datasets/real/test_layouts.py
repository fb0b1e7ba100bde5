import json
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as coco_mask

from simreal_gen.core.errors import SimrealError
from simreal_gen.datasets.real.formats.shards import read_shards
from simreal_gen.datasets.real.image_set import open_image_set
from simreal_gen.datasets.real.items import clip_boxes
from simreal_gen.datasets.real.masks import compress, from_pixels
from tests.datasets.real.tool_exports import write_cvat
from tests.evaluation import plates
from tests.evaluation.plates import edit_json, save_image, save_json

pytestmark = pytest.mark.filterwarnings("ignore:__array__:DeprecationWarning")  # in pycocotools

SHOTS = plates.shoot(3, 0)
WRITERS = {
    "bop": lambda root: plates.write_bop(root, SHOTS, masks=True),
    "coco": lambda root: plates.write_coco(root, SHOTS, masks=True),
    "yolo": lambda root: plates.write_yolo(root, SHOTS),
    "shards": lambda root: plates.write_shards(root, SHOTS),
}


def assert_holds_the_shots(images):
    assert len(images) == len(SHOTS)
    for item, shot in zip(images, SHOTS, strict=True):
        assert np.array_equal(item.load(), shot.rgb)
        assert item.labels.boxes == pytest.approx(np.array(shot.boxes))
        assert (item.labels.obj_ids + (images.layout == "yolo")).tolist() == shot.ids
        for k, mask in enumerate(item.load_masks() if images.has_masks else ()):
            assert np.array_equal(coco_mask.decode(mask), shot.mask(k))


@pytest.mark.parametrize(
    ("layout", "entry"),
    [
        *(("bop", entry) for entry in ("", "test", "test/000002")),
        *(("coco", entry) for entry in ("", "annotations.json")),
        *(("yolo", entry) for entry in ("", "data.yaml", "images", "images/val")),
        ("shards", ""),
    ],
)
def test_each_layout_is_recognised_and_gives_the_same_labels(tmp_path, layout, entry):
    root = WRITERS[layout](tmp_path / "Fotos März [1]")
    for folder in [root, *(path for path in root.rglob("*") if path.is_dir())]:
        for os_junk in (".DS_Store", "._000001.png", "._annotations.json"):
            (folder / os_junk).write_bytes(b"\0\5\26\7")
    images = open_image_set(root / entry, labels=True)
    assert (images.layout, images.has_masks) == (layout, layout != "yolo")
    assert len(images.classes) == 3 and (layout == "bop" or "nut" in images.classes.values())
    assert_holds_the_shots(images)
    bare = open_image_set(root / entry, labels=False)
    assert [item.key for item in bare] == [item.key for item in images] and not bare.is_labelled


@pytest.mark.parametrize("layout", ["bop", "coco", "yolo"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_label_files_saved_on_windows_read_the_same(tmp_path, layout, encoding):
    for file in WRITERS[layout](tmp_path).rglob("*"):
        if file.suffix in (".json", ".txt", ".yaml"):
            file.write_text(file.read_text() + "\n\n", encoding=encoding, newline="\r\n")
    assert_holds_the_shots(open_image_set(tmp_path, labels=True))


def test_a_split_without_labels_points_to_the_validation_split(tmp_path):
    plates.write_bop(plates.write_bop(tmp_path, SHOTS), SHOTS, split="val")
    (tmp_path / "test/000002/scene_gt.json").unlink()
    with pytest.raises(SimrealError, match=r"no scene_gt\.json.*validation split \(real=.*val\)"):
        open_image_set(tmp_path / "test", labels=True)
    photos = open_image_set(tmp_path, labels=None)
    assert not photos.is_labelled and "use the validation split" in " ".join(photos.notes)


def test_bop_target_list_picks_images_but_not_instances(tmp_path):
    plates.write_bop(tmp_path, SHOTS)
    save_json(tmp_path / "test_targets_bop19.json", [{"scene_id": 2, "im_id": 1, "obj_id": 1}])
    images = open_image_set(tmp_path, labels=True)
    assert [(item.key, len(item.labels)) for item in images] == [((2, 1), 4)]
    assert "1 of 3" in images.notes[0]


@pytest.mark.parametrize("entry", ["", "test", "test/000002"])
def test_linemod_occluded_reads_from_any_of_its_folders(real_data, entry):
    images = open_image_set(real_data / "lmo" / entry, labels=True)
    assert (len(images), sum(map(len, images.labels)), images[0].key) == (200, 1514, (2, 3))
    assert list(images.classes) == [1, 5, 6, 8, 9, 10, 11, 12]


def test_coco_takes_foreign_paths_polygons_and_the_validation_file(tmp_path):
    def change(content):
        for image in content["images"]:
            image["file_name"] = "C:\\Users\\me\\" + image["file_name"].upper()
        for entry in content["annotations"]:
            x, y, w, h = entry.pop("bbox")
            entry["segmentation"] = [[x, y, x + w, y, x + w, y + h, x, y + h]]

    file = edit_json(WRITERS["coco"](tmp_path) / "annotations.json", change)
    save_json(tmp_path / "annotations/instances_train.json", {"images": [], "annotations": []})
    file.rename(tmp_path / "annotations/instances_val.json")
    images = open_image_set(tmp_path, labels=True)
    assert images.has_masks and "instances_val.json" in images.notes[0]
    assert_holds_the_shots(images)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c["images"][0].update(file_name="gone.png"), "lists the image 'gone.png'"),
        (lambda c: c["images"][0].update(width=640), "was labelled at 640 x 128"),
        (lambda c: c["images"][0].update(id=1), "image ids repeat"),
        (lambda c: c["annotations"][0].update(bbox=[1, 2, 3]), "image 0: .* list of 4 numbers"),
        (lambda c: c["annotations"][0].update(bbox=[1, 2, 3, float("nan")]), "not a finite"),
        (lambda c: c["annotations"][0].pop("category_id"), "'category_id' is missing"),
    ],
)
def test_broken_coco_files_are_explained(tmp_path, change, message):
    edit_json(WRITERS["coco"](tmp_path) / "annotations.json", change)
    with pytest.raises(SimrealError, match=message):
        open_image_set(tmp_path, labels=True)


def test_coco_boxes_with_an_empty_polygon_have_no_masks(tmp_path):
    def change(content):
        for entry in content["annotations"]:
            entry["segmentation"] = [[]]

    file = edit_json(WRITERS["coco"](tmp_path) / "annotations.json", change)
    assert not open_image_set(file, labels=True).has_masks


@pytest.mark.parametrize("share", [0, 0.0001, 0.01, 0.5, 0.999, 1])
def test_compressed_run_lengths_must_fill_their_size(share):
    mask = from_pixels(np.random.default_rng(0).random((300, 400)) < share)
    assert compress(mask) == mask
    with pytest.raises(ValueError, match="do not add up to 401 x 300"):
        compress(mask | {"size": [300, 401]})


@pytest.mark.parametrize("length", [0, 120])
def test_a_truncated_coco_file_is_an_error_not_an_unlabelled_folder(tmp_path, length):
    file = WRITERS["coco"](tmp_path) / "annotations.json"
    file.write_text(file.read_text()[:length])
    with pytest.raises(SimrealError, match="not valid JSON"):
        open_image_set(tmp_path, labels=None)


def test_yolo_beside_the_images_with_polygons_and_an_image_without_parts(tmp_path):
    for name in ("a.PNG", "b.png"):
        save_image(tmp_path / name, SHOTS[0].rgb)
    (tmp_path / "classes.txt").write_text("bolt\nhex nut\n\n")
    (tmp_path / "a.TXT").write_text("1 0.25 0.25 0.5 0.25 0.5 0.75 0.25 0.75\n")
    images = open_image_set(tmp_path, labels=True)
    assert images.classes == {0: "bolt", 1: "hex nut"}
    assert [one.boxes.tolist() for one in images.labels] == [[[48, 32, 48, 64]], []]
    assert coco_mask.area(images[0].load_masks()[0]) == 48 * 64


def test_yolo_scores_the_validation_split_not_the_training_one(tmp_path):
    plates.write_yolo(WRITERS["yolo"](tmp_path), plates.shoot(2, 1), split="train")
    assert_holds_the_shots(open_image_set(tmp_path, labels=True))


def write_data_yaml(file, paths):
    file.write_text(f"{paths}\nnames: [bolt, nut, washer]\n")
    return file


@pytest.mark.parametrize(
    "paths",
    [
        "path: ../datasets/parts\nval: images/val\ntest:",
        "path: {root}\nval: [images/val]\ntest: images/test",
        "train: {root}/images/train\nval: {root}/images/val",
        "path: ../datasets/parts\nval: val.txt",
    ],
)
def test_a_data_yaml_leads_to_its_own_images_not_to_those_beside_it(tmp_path, paths):
    root = WRITERS["yolo"](tmp_path / "datasets/parts")
    (root / "val.txt").write_text("".join(f"./images/val/photo{k}.png\n" for k in (2, 0, 1)))
    project = plates.write_yolo(tmp_path / "project", plates.shoot(2, 1))
    file = write_data_yaml(project / "parts.yaml", paths.format(root=root))
    assert_holds_the_shots(open_image_set(file, labels=True))


@pytest.mark.parametrize("entry", ["", "data.yaml"])
@pytest.mark.parametrize("above", ["../", "/content/Parts-1/", "C:\\sets\\"])
def test_a_roboflow_export_is_read_without_the_pictures_of_a_training(tmp_path, entry, above):
    plates.write_yolo(tmp_path / "valid", SHOTS, names=None, split="")
    plates.write_yolo(tmp_path / "train", plates.shoot(2, 1), names=None, split="")
    save_image(tmp_path / "runs/detect/val/val_batch0_pred.jpg", SHOTS[0].rgb)
    splits = {"train": "train", "val": "valid", "test": "test"}
    paths = "\n".join(f"{key}: {above}{folder}/images" for key, folder in splits.items())
    write_data_yaml(tmp_path / "data.yaml", paths)
    assert_holds_the_shots(open_image_set(tmp_path / entry, labels=True))


def test_a_list_of_images_keeps_the_training_images_out(tmp_path):
    plates.write_yolo(tmp_path, SHOTS + plates.shoot(2, 1), split="")
    (tmp_path / "val.txt").write_text("".join(f"data/images/photo{k}.png\n" for k in range(3)))
    write_data_yaml(tmp_path / "data.yaml", "val: val.txt")
    assert_holds_the_shots(open_image_set(tmp_path, labels=True))
    (tmp_path / "images/photo1.png").unlink()
    with pytest.raises(SimrealError, match=r"val\.txt lists 1 images .*photo1\.png"):
        open_image_set(tmp_path, labels=True)


def test_a_copied_yolo_folder_is_read_in_place_of_the_original_that_it_names(tmp_path):
    original = plates.write_yolo(tmp_path / "original", plates.shoot(2, 1))
    copy = WRITERS["yolo"](tmp_path / "copy")
    write_data_yaml(copy / "data.yaml", f"path: {original}\nval: images/val")
    assert_holds_the_shots(open_image_set(copy, labels=True))


@pytest.mark.parametrize(
    ("paths", "message"),
    [("val: gone/val", "no images with label files at its val"), ("val: {a: b}", "a folder")],
)
def test_a_data_yaml_that_leads_nowhere_is_explained(tmp_path, paths, message):
    file = write_data_yaml(WRITERS["yolo"](tmp_path) / "data.yaml", paths)
    with pytest.raises(SimrealError, match=rf"data\.yaml.*{message}"):
        open_image_set(file, labels=True)


def test_yolo_names_stay_as_typed_and_keypoints_are_no_polygon(tmp_path):
    for file in WRITERS["yolo"](tmp_path).glob("labels/val/*.txt"):
        file.write_text(file.read_text().replace("\n", " .1 .2 2 .3 .4 1\n"))
    (tmp_path / "data.yaml").write_text("kpt_shape: [2, 3]\nnames: {0: 0123, 1: 2.50, 2: no}\n")
    images = open_image_set(tmp_path, labels=True)
    assert images.classes == {0: "0123", 1: "2.50", 2: "no"} and not images.has_masks
    assert_holds_the_shots(images)


def test_yolo_names_are_found_where_labelimg_leaves_them(tmp_path):
    plates.write_yolo(tmp_path, SHOTS, names=None)
    (tmp_path / "labels/val/classes.txt").write_text("bolt\nnut\nwasher\n")
    assert open_image_set(tmp_path, labels=True).classes[1] == "nut"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 10 20 30 40", "look like pixels"),
        ("3 .5 .5 .1 .1", "class 3 is not among the 3 names"),
        ("0 0,5 0,5 0,1 0,1", "'0,5' is not a finite number"),
        ("0 .5 .5", "neither a box nor a polygon"),
    ],
)
def test_broken_yolo_lines_are_explained(tmp_path, line, message):
    (WRITERS["yolo"](tmp_path) / "labels/val/photo1.txt").write_text(f"\n{line}\n")
    with pytest.raises(SimrealError, match=rf"photo1\.txt, line 2: .*{message}"):
        open_image_set(tmp_path, labels=True)


def test_plain_folders_take_grey_deep_transparent_and_rotated_images(tmp_path):
    grey = np.array([[0, 255, 0], [0, 0, 0]], np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6
    save_image(tmp_path / "f1.png", grey)
    save_image(tmp_path / "f2.png", grey.astype(np.uint16) * 257)
    save_image(tmp_path / "f3.tif", (grey > 0).astype(np.uint16) * 4095)
    save_image(tmp_path / "f4.png", np.dstack([grey] * 4))
    save_image(tmp_path / "f10.png", np.rot90(grey), exif=exif)
    save_image(tmp_path / "f11.tif", np.rot90(grey), exif=exif)
    images = open_image_set(tmp_path, labels=False)
    assert [item.name[1:-4] for item in images] == ["1", "2", "3", "4", "10", "11"]
    for item in images:
        assert (item.width, item.height) == (3, 2)
        assert np.array_equal(item.load(), np.dstack([grey] * 3))
    assert len(open_image_set(tmp_path / "f1.png", labels=False)) == 1
    with pytest.raises(SimrealError, match="has images but no labels"):
        open_image_set(tmp_path, labels=True)


def test_missing_empty_and_damaged_inputs_are_named(tmp_path):
    with pytest.raises(SimrealError, match="does not exist"):
        open_image_set(tmp_path / "none", labels=False)
    with pytest.raises(SimrealError, match="holds no images"):
        open_image_set(tmp_path, labels=False)
    file = save_image(tmp_path / "cut.png", SHOTS[0].rgb)
    file.write_bytes(file.read_bytes()[:500])
    with pytest.raises(SimrealError, match=r"cut\.png: cannot read"):
        open_image_set(tmp_path, labels=False)[0].load()


def test_shards_can_be_limited_to_some_scenes(tmp_path):
    plates.write_shards(tmp_path, plates.shoot(8, 0))
    images = read_shards(tmp_path, keep_scene=lambda scene: scene % 2 == 1, limit=3)
    assert [item.key for item in images] == [(1, 0), (1, 1), (3, 0)]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(-30, 30), min_size=4, max_size=4))
def test_clipping_keeps_exactly_the_pixels_inside(box):
    x, y, width, height = box
    inside = len(set(range(x, x + width)) & set(range(20))) * len(
        set(range(y, y + height)) & set(range(10))
    )
    assert clip_boxes(box, 20, 10)[0, 2:].prod() == inside


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=6) | st.dictionaries(st.sampled_from(["size", "counts"]), inner)
    ),
    max_leaves=8,
)


@pytest.fixture(scope="module")
def coco_folder(tmp_path_factory):
    root = WRITERS["coco"](tmp_path_factory.mktemp("coco"))
    shutil.copy(root / "annotations.json", root / "original")
    return root


@settings(derandomize=True, deadline=None, max_examples=120)
@given(st.sampled_from(["images", "annotations", "categories"]), st.integers(0, 4), JSON)
def test_any_value_in_a_coco_field_is_read_or_explained(coco_folder, table, place, value):
    content = json.loads((coco_folder / "original").read_text())
    entry = content[table][0]
    entry[list(entry)[place % len(entry)]] = value
    try:
        images = open_image_set(save_json(coco_folder / "annotations.json", content), labels=True)
        masks = images[0].load_masks() if images.has_masks else []
    except SimrealError as error:
        assert str(coco_folder) in str(error)
    else:
        assert all(np.isfinite(one.boxes).all() for one in images.labels)
        assert all(mask["size"] == [plates.HEIGHT, plates.WIDTH] for mask in masks)


@pytest.mark.parametrize("write", [plates.write_coco, write_cvat])
def test_listed_images_without_labels_are_counted(tmp_path, write):
    write(tmp_path, [*SHOTS, plates.Shot(SHOTS[0].rgb, [], [], [])])
    (note,) = open_image_set(tmp_path, labels=True).notes
    assert "1 images have no labels" in note and not open_image_set(tmp_path, labels=False).notes
