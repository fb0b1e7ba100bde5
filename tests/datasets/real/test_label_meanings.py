"""Flags, columns and ids of label files, and the slips that labelling tools leave in them."""

import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simreal_gen.core.errors import SimrealError
from simreal_gen.datasets.real.image_set import open_image_set
from simreal_gen.datasets.real.masks import to_pixels
from tests.datasets.real import tool_exports as tools
from tests.datasets.real.test_tool_exports import SHOTS, assert_holds_the_shots, cvat_image
from tests.datasets.real.tool_exports import save_text
from tests.evaluation import plates
from tests.evaluation.plates import HEIGHT, WIDTH, edit_json, save_image, save_json


def read(path):
    return open_image_set(path, labels=True)


def coco(root, change):
    return read(edit_json(plates.write_coco(root, SHOTS) / "annotations.json", change))


def region(x, y, side, hole=True, **fields):
    mask = np.zeros((HEIGHT, WIDTH), bool)
    mask[y : y + side, x : x + side] = True
    mask[y + 2 : y + 4, x + 2 : x + 4] = not hole
    entry = {"image_id": 0, "category_id": 2, "iscrowd": 1, "bbox": [x, y, side, side]}
    return entry | {"segmentation": plates.run_lengths(mask)} | fields


@pytest.mark.parametrize(
    ("added", "parent", "crowds"),
    [
        ([region(0, 0, 100)], "common-objects", 0),
        ([region(0, 0, 25)], "parts", 0),
        ([region(0, 0, 25, hole=False), region(50, 0, 25, hole=False)], "parts", 0),
        ([region(0, 0, 100)], "parts", 1),
        ([region(0, 0, 80), region(90, 0, 80)], "parts", 2),
        ([region(0, 0, 100, hole=False)], "common-objects", 1),
        ([region(0, 0, 25), region(50, 0, 25, iscrowd=0)], "common-objects", 1),
        ([region(0, 0, 25, segmentation=[])], "common-objects", 1),
    ],
)
def test_a_mask_is_a_crowd_unless_the_flag_only_tells_its_coding(tmp_path, added, parent, crowds):
    def change(content):
        content["annotations"] += added
        for category in content["categories"]:
            category["supercategory"] = parent

    truth = coco(tmp_path, change).labels[0]
    assert (len(truth), truth.crowd.sum(), truth.ignore.sum()) == (4 + len(added), crowds, crowds)


@pytest.mark.parametrize("write", [int, str])
@pytest.mark.parametrize("first", [2**62 - 1, 2**64 + 1])
def test_coco_ids_keep_every_digit(tmp_path, first, write):
    def change(content):
        for rows, key in ((content["images"], "id"), (content["annotations"], "image_id")):
            for row in rows:
                row[key] = write(first + row[key])
        for rows, key in ((content["categories"], "id"), (content["annotations"], "category_id")):
            for row in rows:
                row[key] = write(2**62 + row[key])

    images = coco(tmp_path, change)
    assert [item.image_id - first for item in images] == [0, 1, 2]
    assert_holds_the_shots(images)


def corners(x, y, w, h):
    return [[x, y], [x + w, y], [x + w, y + h], [x, y + h]]


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda x, y, w, h: {"bbox": [x, y, x + w, y + h], "bbox_mode": 0},
        lambda x, y, w, h: {"bbox": [x + w, y + h, -w, -h], "area": -w * h},
        lambda *box: {"bbox": [0, 0, 0, 0], "segmentation": corners(*box)},
        lambda *box: {"bbox": [], "segmentation": [corners(*box)]},
    ],
)
def test_other_ways_to_write_a_coco_box_give_the_same_labels(tmp_path, rewrite):
    images = coco(tmp_path, lambda c: [e.update(rewrite(*e["bbox"])) for e in c["annotations"]])
    assert_holds_the_shots(images)
    assert images.labels[0].areas.tolist() == [w * h for *_, w, h in SHOTS[0].boxes]


def each(table, change):
    return lambda content: [row.update(change(row)) for row in content[table]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (each("annotations", lambda e: {"image_id": 9}), "no annotation has the image_id"),
        (each("annotations", lambda e: {"bbox_mode": 4}), "bbox_mode 4"),
        (each("annotations", lambda e: {"segments_info": []}), "panoptic"),
        (each("categories", lambda c: {"id": 1}), "both 'bolt' and 'nut'"),
        (each("images", lambda i: {"not_exhaustive_category_ids": [1]}), "LVIS"),
        (each("images", lambda i: {"file_name": "photo0.png"}), "labelled twice"),
    ],
)
def test_coco_files_whose_labels_would_change_meaning_are_refused(tmp_path, change, message):
    with pytest.raises(SimrealError, match=message):
        coco(tmp_path, change)


def test_class_ids_one_off_from_their_categories_are_named_and_never_learnt(tmp_path):
    images = coco(tmp_path, each("annotations", lambda e: {"category_id": e["category_id"] - 1}))
    assert any("count from 0" in note for note in images.notes)
    with pytest.raises(SimrealError, match="count from 0"):
        open_image_set(images.path, True, purpose="learn")


def test_a_missing_image_is_not_replaced_by_its_namesake_in_another_folder(tmp_path):
    tools.save_photos(tmp_path / "spare", SHOTS[::-1])
    assert_holds_the_shots(
        coco(tmp_path, each("images", lambda i: {"file_name": f"/old/images/{i['file_name']}"}))
    )
    (tmp_path / "images/photo1.png").unlink()
    with pytest.raises(SimrealError, match="lists the image '/old/images/photo1"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("images", "file"), [("val/images", "val/annotations/all.json"), ("Fotos", "export/all.json")]
)
def test_a_coco_file_is_found_with_its_images_from_the_root(tmp_path, images, file):
    source = plates.write_coco(tmp_path / "source", SHOTS)
    for old, new in (("images", images), ("annotations.json", file)):
        (tmp_path / "set" / new).parent.mkdir(parents=True, exist_ok=True)
        (source / old).rename(tmp_path / "set" / new)
    assert_holds_the_shots(read(tmp_path / "set"))


def test_labels_that_are_dropped_or_lose_their_masks_are_counted(tmp_path):
    def change(content):
        content["annotations"][4]["bbox"] = [500, 0, 9, 9]
        content["annotations"][0]["segmentation"] = [[0, 0, 9, 0, 9, 9]]

    assert coco(tmp_path, change).notes == [
        "Left out 1 boxes with no area inside their image, in photo1.png.",
        "10 of 11 labels are only boxes, so no mask is used.",
    ]


def test_label_studio_s_coco_file_gives_an_image_of_two_annotators_once(tmp_path):
    def change(content):
        content["info"] = {"contributor": "Label Studio"}
        content["images"].insert(0, content["images"][0] | {"id": 7})
        content["annotations"].append(content["annotations"][5] | {"image_id": 7})

    assert_holds_the_shots(coco(tmp_path, change))


def yolo(root, tail):
    """A set with only a list of names, and `tail(x, y, width, height)` after each box."""
    plates.write_yolo(root, SHOTS, names=None)
    for file in root.glob("labels/val/*.txt"):
        rows = [line.split() for line in file.read_text().splitlines()]
        save_text(
            file, "\n".join(" ".join([*r, *map(str, tail(*map(float, r[1:])))]) for r in rows)
        )
    save_text(root / "classes.txt", "bolt\nnut\nwasher\n")
    return root


@pytest.mark.parametrize(
    "tail",
    [
        lambda x, y, w, h: [x, y, 2, x + w / 3, y, 1],
        lambda x, y, w, h: [x, y, 2, 0, 0, 0, x, y + h, 2],
        lambda x, y, w, h: [x, y, 1, x + w / 3, y, 1],
        lambda x, y, w, h: [x, y, x + w / 2, y - h / 2],
        lambda x, y, w, h: [x, y, 0.93, x + w / 3, y, 0.41, 0.88],
        lambda x, y, w, h: [0.88],
    ],
)
def test_keypoints_and_confidences_are_no_corners_though_nothing_describes_them(tmp_path, tail):
    images = read(yolo(tmp_path, tail))
    assert_holds_the_shots(images)
    assert not images.has_masks and len(images.notes) == 1


def test_one_occluded_keypoint_is_no_triangle_with_a_confidence(tmp_path):
    save_image(tmp_path / "a.png", SHOTS[0].rgb)
    save_text(tmp_path / "a.txt", "0 0.25 0.25 0.25 0.25 0.2 0.3 1")
    assert read(tmp_path).labels[0].boxes.tolist() == [
        [WIDTH / 8, HEIGHT / 8, WIDTH / 4, HEIGHT / 4]
    ]


@pytest.fixture(scope="module")
def one_photo(tmp_path_factory):
    return save_image(tmp_path_factory.mktemp("yolo") / "a.png", SHOTS[0].rgb)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.integers(3, 9), st.integers(1, 12), st.booleans(), st.integers(0, 10**6))
def test_polygons_and_turned_boxes_are_no_keypoints(one_photo, sides, count, scored, seed):
    rng = np.random.default_rng(seed)
    angles = rng.uniform(0, 7, (count, 1)) + np.linspace(0, 2 * np.pi, sides, endpoint=False)
    rings = np.dstack([np.cos(angles), np.sin(angles)]) * rng.uniform(0.02, 0.2, (count, 1, 2))
    rings += rng.uniform(0.2, 0.8, (count, 1, 2))
    lines = (" ".join(map(str, [0, *ring.ravel(), *[0.7] * scored])) for ring in rings)
    save_text(one_photo.with_suffix(".txt"), "\n".join(lines))
    boxes = np.hstack([rings.min(axis=1), np.ptp(rings, axis=1)]) * ([WIDTH, HEIGHT] * 2)
    assert read(one_photo.parent).labels[0].boxes == pytest.approx(boxes)


@pytest.mark.parametrize("entry", ["", "images/val"])
def test_a_data_yaml_counts_before_a_stale_list_of_names(tmp_path, entry):
    yolo(tmp_path, lambda *_: [0.1, 0.9, 0.9, 0.1])
    for folder in ("", "labels/val"):
        save_text(tmp_path / folder / "classes.txt", "washer\nnut\nbolt\n")
    save_text(tmp_path / "backup.yaml", "names: [a, b, c]\n")
    save_text(tmp_path / "data.yaml", "kpt_shape: [2, 2]\nnames: [bolt, nut, washer]\n")
    assert_holds_the_shots(read(tmp_path / entry))
    save_text(tmp_path / "data.yaml", "kpt_shape: [2, 2]\nnc: 3\n")
    (tmp_path / "backup.yaml").unlink()
    assert read(tmp_path / entry).labels[0].boxes == pytest.approx(np.array(SHOTS[0].boxes))


@pytest.mark.parametrize(
    ("tail", "keys", "message"),
    [
        ([-0.6], "nc: 3", "-0.6, is no confidence"),
        ([0.5, 0.5], "nc: 3\nkpt_shape: [2, 3]", "2 values follow the box, but kpt_shape says 6"),
        ([], "nc: 4\nnames: [a, b, c]", "nc is 4, but there are 3 names"),
        ([], "nc: 3\nval: [images/val, images/more]", "'images/more' of its val is not there"),
    ],
)
def test_yolo_columns_and_keys_that_do_not_fit_are_refused(tmp_path, tail, keys, message):
    (yolo(tmp_path, lambda *_: tail) / "classes.txt").unlink()
    save_text(tmp_path / "data.yaml", keys)
    with pytest.raises(SimrealError, match=message):
        read(tmp_path)


def test_a_blank_line_among_the_names_holds_a_place_unless_a_label_has_it(tmp_path):
    save_text(yolo(tmp_path, lambda *_: []) / "classes.txt", "bolt\n\nnut\n\nwasher\n")
    assert_holds_the_shots(read(tmp_path))
    for file in tmp_path.glob("labels/val/*.txt"):
        save_text(file, "2 .5 .5 .1 .1")
    assert read(tmp_path).classes == {0: "bolt", 2: "nut", 4: "washer"}


def test_darknet_s_lists_keep_the_training_images_out(tmp_path):
    plates.write_yolo(tmp_path, SHOTS + plates.shoot(2, 1), split="")
    for name, numbers in (("test.txt", range(3)), ("train.txt", (3, 4))):
        save_text(tmp_path / name, "".join(f"data/images/photo{k}.png\n" for k in numbers))
    assert_holds_the_shots(read(tmp_path))
    assert len(read(tmp_path / "train.txt")) == 2


def test_only_photos_of_labelled_folders_count_as_showing_no_parts(tmp_path):
    plates.write_yolo(tmp_path, SHOTS, split="")
    save_image(tmp_path / "runs/detect/results.png", SHOTS[0].rgb)
    for index, shot in enumerate(SHOTS):
        save_image(tmp_path / f"images/photo{index}_mask.png", shot.mask(0))
    images = read(tmp_path)
    assert_holds_the_shots(images)
    assert "Left out images/photo0_mask.png" in images.notes[0]


def test_a_yolo_label_without_its_image_is_named(tmp_path):
    image = plates.write_yolo(tmp_path, SHOTS) / "images/val/photo1.png"
    image.unlink()
    assert read(tmp_path).notes == ["Left out photo1.txt: no image has that name."]
    image.with_suffix(".exr").write_bytes(b"v/1\1")
    with pytest.raises(SimrealError, match=r"photo1\.txt labels .*photo1\.exr, which is not read"):
        read(tmp_path)


def test_labels_are_found_where_save_txt_leaves_them(tmp_path):
    plates.write_yolo(tmp_path, SHOTS, split="")
    for image in (tmp_path / "images").iterdir():
        image.rename(tmp_path / image.name)
    assert_holds_the_shots(read(tmp_path))


def test_other_text_beside_photos_is_no_label_and_is_named_when_labels_are_needed(tmp_path):
    tools.save_photos(tmp_path, SHOTS)
    np.savetxt(tmp_path / "photo0.txt", np.eye(4))
    assert open_image_set(tmp_path, labels=None).layout == "images"
    with pytest.raises(SimrealError, match=r"no labels.*photo0\.txt"):
        read(tmp_path)


def voc(root, objects, head=""):
    tools.save_photos(root, SHOTS[:1])
    text = "".join(f"<object><name>nut</name>{one}</object>" for one in objects)
    return read(save_text(root / "photo0.xml", f"<annotation>{head}{text}</annotation>"))[0]


def tags(**values):
    return "".join(f"<{tag}>{value}</{tag}>" for tag, value in values.items())


def test_voc_boxes_may_be_reversed_turned_or_in_pieces(tmp_path):
    reversed_box = tags(bndbox=tags(xmin=60, ymin=40, xmax=10, ymax=20))
    turned = tags(robndbox=tags(cx=50, cy=50, w=40, h=10, angle=np.pi / 2))
    boxes = voc(tmp_path, [reversed_box, turned]).labels.boxes
    assert boxes == pytest.approx(np.array([[10, 20, 50, 20], [45, 30, 10, 40]]))
    rings = (
        tags(polygon=tags(x1=x, y1=21, x2=x + 10, y2=21, x3=x + 10, y3=41, x4=x, y4=41))
        for x in (11, 51)
    )
    part = tags(bndbox=tags(xmin=11, ymin=21, xmax=60, ymax=40)) + "".join(rings)
    item = voc(tmp_path, [part], tags(folder="VOC", source=tags(database="roboflow.ai")))
    assert item.labels.boxes.tolist() == [[10, 20, 50, 20]]
    assert to_pixels(item.load_masks()[0]).sum() == 400


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("ImageSets/Main/val.txt", "photo{0}.png"),
        ("ImageSets/val.txt", "photo{0}  1"),
        ("val.txt", "JPEGImages/photo{0}.png Annotations/photo{0}.xml"),
    ],
)
def test_voc_lists_may_hold_names_or_paths(tmp_path, name, line):
    tools.write_voc(tools.write_voc(tmp_path, SHOTS), plates.shoot(2, 1), stem="other")
    save_text(tmp_path / name, "\n".join(map(line.format, range(3))))
    assert_holds_the_shots(read(tmp_path))


def test_a_voc_file_is_not_put_on_an_image_that_is_not_its_own(tmp_path):
    tools.write_voc(tools.write_voc(tmp_path, SHOTS, "val", "val"), SHOTS, "train", "train")
    shutil.copy(tmp_path / "val/photo0.xml", tmp_path / "val/photo0 - Copy.xml")
    with pytest.raises(SimrealError, match=r"labelled twice.*Copy"):
        read(tmp_path)
    (tmp_path / "val/photo0 - Copy.xml").unlink()
    (tmp_path / "val/photo1.png").unlink()
    with pytest.raises(SimrealError, match=r"lists the image 'photo1\.png'"):
        read(tmp_path)


def test_cvat_s_flags_and_cuboids_are_used(tmp_path):
    box = '<box label="nut" xtl="1" ytl="2" xbr="9" ybr="8" {}>{}</box>'
    faces = " ".join(
        f'x{row}{side}{face}="{x + 5 * face}" y{row}{side}{face}="{y - 5 * face}"'
        for row, y in (("t", 40), ("b", 60))
        for side, x in (("l", 10), ("r", 30))
        for face in (1, 2)
    )
    shapes = [
        box.format("", '<attribute name="is_crowd">true</attribute>'),
        box.format("", '<attribute name="difficult">true</attribute>'),
        box.format('outside="1"', ""),
        f'<cuboid label="nut" {faces}/>',
    ]
    truth = cvat_image(tmp_path, "".join(shapes)).labels[0]
    assert (truth.crowd.tolist(), truth.ignore.tolist()) == ([1, 0, 0], [1, 1, 0])
    assert truth.boxes[2].tolist() == [15, 30, 25, 25]


def test_label_studio_keeps_imported_regions_that_have_one_id_and_no_size(tmp_path):
    tools.save_photos(tmp_path, SHOTS)
    tasks = [
        tools.task(f"photo{k}.png", [{"id": "a", "value": v} for v in tools.rectangles(shot)])
        for k, shot in enumerate(SHOTS)
    ]
    assert_holds_the_shots(read(save_json(tmp_path / "a.json", tasks)))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"item_index": 1}, "several images"),
        ({"size": (HEIGHT, WIDTH)}, "labelled at 128 x 192, which has another shape"),
        ({"value": {"vertices": [{}], "vectorlabels": ["nut"]}}, "vertices"),
    ],
)
def test_label_studio_regions_that_cannot_be_placed_are_refused(tmp_path, fields, message):
    tools.save_photos(tmp_path, SHOTS)
    drawn = tools.result(**{"value": tools.rectangles(SHOTS[0])[0]} | fields)
    with pytest.raises(SimrealError, match=message):
        read(save_json(tmp_path / "a.json", [tools.task("photo0.png", [drawn])]))
