import json
import resource
import shutil
import struct
import zlib
from contextlib import contextmanager
from functools import partial
from itertools import groupby

import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from pycocotools import mask as coco_mask

from simreal_gen.core.errors import SimrealError
from simreal_gen.datasets.real import masks
from simreal_gen.datasets.real.formats.label_studio import _brush
from simreal_gen.datasets.real.image_set import open_image_set
from simreal_gen.datasets.shards.codecs import decode_rle, encode_rle
from tests.datasets.real import tool_exports as tools
from tests.datasets.real.tool_exports import save_text
from tests.evaluation import plates
from tests.evaluation.plates import HEIGHT, NAMES, WIDTH, edit_json, save_image, save_json

pytestmark = pytest.mark.filterwarnings("ignore:__array__:DeprecationWarning")  # in pycocotools

SHOTS = plates.shoot(3, 0)
WRITERS = {
    "voc": tools.write_voc,
    "voc-2007": partial(tools.write_voc, database="The VOC2007 Database", first=1),
    "voc-roboflow": partial(
        tools.write_voc, images="valid", labels="valid", database="roboflow.com", first=1, last=1
    ),
    "voc-labelimg": partial(tools.write_voc, images="", labels="", size=(0, 0)),
    "voc-label-studio": partial(tools.write_voc, images="images"),
    "labelme": tools.write_labelme,
    "labelme-renamed": partial(tools.write_labelme, written="IMG_{}.png"),
    "labelme-apart": partial(
        tools.write_labelme, images="Fotos", labels="json", written="..\\Fotos\\photo{}.png"
    ),
    "labelme-embedded": partial(tools.write_labelme, embedded=True),
    "cvat": tools.write_cvat,
    "cvat-coco": tools.write_cvat_coco,
    "cvat-darknet": tools.write_cvat_darknet,
    "cvat-ultralytics": tools.write_cvat_ultralytics,
    "roboflow-coco": tools.write_roboflow_coco,
    "label-studio": tools.write_label_studio,
    "label-studio-renamed": partial(
        tools.write_label_studio, url="/data/upload/3/8f3a01bc-Bin_{}.png", name="Bin ({}).png"
    ),
    "label-studio-local": partial(
        tools.write_label_studio,
        url="/data/local-files/?d=Daten%5CB%C3%A4r{}.png",
        name="Bär{}.png",
    ),
    "label-studio-cloud": partial(tools.write_label_studio, url="s3://b/photo{}.png?Expires=1.5"),
    "label-studio-min": tools.write_label_studio_min,
    "label-studio-yolo": tools.write_label_studio_yolo,
}


def assert_holds_the_shots(images):
    assert list(images.classes.values()) == list(NAMES.values())
    for item, shot in zip(images, SHOTS, strict=True):
        assert np.array_equal(item.load(), shot.rgb)
        assert item.labels.boxes == pytest.approx(np.array(shot.boxes))
        assert [images.classes[i] for i in item.labels.obj_ids] == [NAMES[i] for i in shot.ids]
        assert not item.labels.ignore.any()


@pytest.mark.parametrize("tool", WRITERS)
def test_each_tool_s_export_gives_the_labels_that_were_drawn(tmp_path, tool):
    entry = WRITERS[tool](tmp_path / "Fotos März [1]", SHOTS)
    (tmp_path / "Fotos März [1]/._photo0.xml").write_bytes(b"\0\5\26\7")
    images = open_image_set(entry, labels=True)
    assert_holds_the_shots(images)
    bare = open_image_set(entry, labels=False)
    assert [item.key for item in bare] == [item.key for item in images] and not bare.is_labelled


@pytest.mark.parametrize("tool", ["voc", "cvat", "label-studio", "labelme"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_label_files_saved_on_windows_read_the_same(tmp_path, tool, encoding):
    for file in WRITERS[tool](tmp_path, SHOTS).rglob("*"):
        if file.suffix in (".json", ".xml"):
            file.write_text(f"\n{file.read_text()}\n\n", encoding=encoding, newline="\r\n")
            file.rename(file.with_suffix(file.suffix.upper()))
    assert_holds_the_shots(open_image_set(tmp_path, labels=True))


@pytest.mark.parametrize("entry", ["", "Annotations", "JPEGImages", "ImageSets/Main/val.txt"])
def test_voc_follows_its_list_and_passes_over_segmentation_pictures(tmp_path, entry):
    tools.write_voc(tools.write_voc(tmp_path, SHOTS), plates.shoot(2, 1), stem="other")
    save_image(tmp_path / "SegmentationClass/photo0.png", SHOTS[1].rgb)
    lists = {"val": "photo0\nphoto1\nphoto2\n", "train": "other0\n", "nut_test": "other1 -1\n"}
    for name, text in (lists | {"test": "withheld\n"}).items():
        save_text(tmp_path / f"ImageSets/Main/{name}.txt", text)
    assert_holds_the_shots(open_image_set(tmp_path / entry, labels=True))


def test_voc_takes_the_validation_folder_and_images_without_a_file_show_no_parts(tmp_path):
    tools.write_voc(tmp_path, plates.shoot(2, 1), images="train", labels="train")
    tools.write_voc(tmp_path, SHOTS, images="valid", labels="valid")
    save_image(tmp_path / "valid/photo3.png", SHOTS[0].rgb[:50, :60, 0])
    file = tmp_path / "valid/photo0.xml"
    file.write_text(file.read_text().replace("<difficult>0", "<difficult>1", 1))
    images = open_image_set(tmp_path, labels=True)
    assert [len(one) for one in images.labels] == [4, 4, 4, 0] and images[3].width == 60
    assert images[0].labels.ignore.tolist() == [True, False, False, False]
    assert len(open_image_set(file, labels=True)) == 1


@pytest.mark.parametrize("tool", ["voc", "cvat", "label-studio"])
def test_predicting_on_a_partly_labelled_folder_takes_all_photos_under_the_same_ids(tmp_path, tool):
    tools.save_photos(WRITERS[tool](tmp_path, SHOTS) / "A", SHOTS[:2], "new{}.png")
    photos = {item.key: item.name for item in open_image_set(tmp_path, labels=False)}
    labelled = open_image_set(tmp_path, labels=True)
    assert (len(photos), len(labelled)) == (5, 3)
    assert all(photos[item.key].endswith(item.name) for item in labelled)


def cvat_image(tmp_path, shapes):
    tools.save_photos(tmp_path / "images/Test", SHOTS[:1])
    images = [('name="gone.png" subset="Train"', ""), ('name="photo0.png" subset="Test"', shapes)]
    return open_image_set(save_text(tmp_path / "a.xml", tools.cvat_text(images)), labels=True)


def test_cvat_outlines_become_masks_and_a_group_is_one_part(tmp_path):
    images = cvat_image(
        tmp_path,
        '<polygon label="nut" group_id="1" points="10,10;20,10;20,30;10,30"/>'
        '<polygon label="nut" group_id="1" points="40,10;50,10;50,20;40,20"/>'
        '<ellipse label="bolt" cx="100" cy="60" rx="40" ry="20" rotation="90"/>'
        '<mask label="washer" rle="0, 1, 2, 3" left="5" top="7" width="3" height="2"/>'
        '<tag label="nut"/><polyline label="nut" points="1,1;2,2"/>',
    )
    boxes = [[10, 10, 40, 20], [80, 20, 40, 80], [5, 7, 3, 2]]
    assert images[0].labels.boxes == pytest.approx(np.array(boxes))
    group, oval, brush = map(coco_mask.decode, images[0].load_masks())
    assert group.sum() == 300 and oval.sum() == pytest.approx(np.pi * 800, rel=0.01)
    assert brush[7:9, 5:8].tolist() == [[1, 0, 0], [1, 1, 1]] and brush.sum() == 4
    assert "1 polyline, 1 tag" in images.notes[1]


def test_turned_boxes_give_the_upright_box_around_them(tmp_path):
    drawn = '<box label="nut" xtl="40" ytl="50" xbr="80" ybr="60" rotation="90"/>'
    assert cvat_image(tmp_path, drawn)[0].labels.boxes[0] == pytest.approx([55, 35, 10, 40])
    turned = {"bbox": [40, 50, 40, 10], "attributes": {"occluded": False, "rotation": 90.0}}
    file = plates.write_coco(tmp_path / "coco", SHOTS) / "annotations.json"
    edit_json(file, lambda content: content["annotations"][0].update(turned))
    assert open_image_set(file, labels=True)[0].labels.boxes[0] == pytest.approx([55, 35, 10, 40])


def test_cvat_s_voc_files_have_turned_boxes_too(tmp_path):
    file = tools.write_voc(tmp_path, SHOTS[:1]) / "Annotations/photo0.xml"
    turn = "<attributes><attribute><name>rotation</name><value>{}</value></attribute></attributes>"
    first, second, rest = file.read_text().split("</bndbox>", 2)
    file.write_text(
        f"{first}</bndbox>{turn.format(90.0)}{second}</bndbox>{turn.format('cw')}{rest}"
    )
    boxes = open_image_set(tmp_path, labels=True)[0].labels.stored_boxes
    x, y, w, h = SHOTS[0].boxes[0]
    assert w != h and boxes[0] == pytest.approx([x + (w - h) / 2, y + (h - w) / 2, h, w])
    assert boxes[1] == pytest.approx(SHOTS[0].boxes[1])


def test_cvat_names_the_frames_of_a_video_without_their_suffix(tmp_path):
    tools.save_photos(tmp_path / "images/Test", SHOTS, "frame_00000{}.PNG")
    tools.save_photos(tmp_path / "images/Train", SHOTS[::-1], "frame_00000{}.PNG")
    frames = [
        (f'name="frame_00000{k}" subset="Test"', tools.cvat_boxes(s)) for k, s in enumerate(SHOTS)
    ]
    save_text(tmp_path / "annotations.xml", tools.cvat_text(frames))
    assert_holds_the_shots(open_image_set(tmp_path, labels=True))
    shutil.rmtree(tmp_path / "images")
    with pytest.raises(SimrealError, match="export with images"):
        open_image_set(tmp_path, labels=True)


def test_a_null_key_in_data_yaml_is_passed_over(tmp_path):
    file = tools.write_cvat_ultralytics(tmp_path, SHOTS)
    save_text(file, f"null: 1\n{file.read_text()}")
    assert_holds_the_shots(open_image_set(file, labels=True))


def packed_brush(mask, listed):
    """Label Studio's bit stream, with every block either repeating a value or listing values."""
    values = np.repeat(mask.ravel() * 255, 4).tolist()
    bits = f"{len(values):032b}{7:05b}{2:04b}{3:04b}{7:04b}{15:04b}"
    for value, run in groupby(values):
        for length in map(len, np.array_split(list(run), 3)):
            times = length if listed else 1
            bits += f"{not listed:b}11{length - 1:016b}" + f"{value:08b}" * times
    return np.packbits([bit == "1" for bit in bits]).tolist()


def test_label_studio_shapes_and_the_choice_among_annotations(tmp_path):
    tools.save_photos(tmp_path, SHOTS)
    corner = {"x": 50, "y": 25, "width": 25, "height": 12.5, "rotation": 90}
    values = [
        {"points": [[25, 25], [50, 25], [50, 75]], "polygonlabels": ["nut"]},
        {"x": 50, "y": 50, "radiusX": 25, "radiusY": 25, "ellipselabels": ["nut"]},
        {"rle": packed_brush(SHOTS[0].mask(0), False), "brushlabels": ["bolt"]},
        {"x": 5, "y": 5, "width": 0.5, "keypointlabels": ["tip"]},
    ]
    pair = [tools.result(corner, id="a"), tools.result(corner | {"labels": ["nut"]}, id="a")]
    tasks = [tools.task(f"photo{k}.png", []) for k in range(3)]
    tasks[0]["annotations"] += [
        {"updated_at": "2025-02", "result": [*map(tools.result, values), *pair]},
        {"updated_at": "2025-03", "result": [], "was_cancelled": True},
    ]
    tasks[2]["annotations"] = []
    images = open_image_set(save_json(tmp_path / "a.json", tasks), labels=True)
    boxes = [[48, 32, 48, 64], [48, 32, 96, 64], SHOTS[0].boxes[0], [80, 32, 16, 48]]
    assert images[0].labels.boxes == pytest.approx(np.array(boxes))
    assert [len(one) for one in images.labels] == [4, 0] and len(images.notes) == 4


def test_another_upload_of_the_same_name_is_not_taken_for_a_missing_image(tmp_path):
    tools.write_label_studio(tmp_path, SHOTS, name="0badf00d-photo{}.png")
    with pytest.raises(SimrealError, match=r"8f3a01bc-photo0\.png', but it is not below"):
        open_image_set(tmp_path, labels=True)


@pytest.mark.parametrize("tool", ["voc", "cvat", "label-studio", "label-studio-coco", "labelme"])
def test_labels_follow_the_exif_rotation(tmp_path, tool):
    """Label Studio's COCO file states the stored size, and scales polygons by it."""

    def change(content):
        content["info"] = {"contributor": "Label Studio"}
        for image in content["images"]:
            image |= {"width": HEIGHT, "height": WIDTH}
        x, y, w, h = content["annotations"][0]["bbox"]
        corners = np.array([[x, y], [x + w, y], [x + w, y + h]]) * (HEIGHT, WIDTH) / (WIDTH, HEIGHT)
        content["annotations"][0] |= {"segmentation": [corners.ravel().tolist()], "bbox": [0] * 4}

    if tool in WRITERS:
        WRITERS[tool](tmp_path, SHOTS)
    else:
        edit_json(plates.write_coco(tmp_path, SHOTS) / "annotations.json", change)
    exif = Image.Exif()
    exif[0x0112] = 6
    for file in tmp_path.rglob("*.png"):
        save_image(file, np.rot90(np.array(Image.open(file))), exif=exif)
    assert_holds_the_shots(open_image_set(tmp_path, labels=True))


def test_coco_ids_may_be_names(tmp_path):
    def change(content):
        for rows, key in ((content["images"], "id"), (content["annotations"], "image_id")):
            for row in rows:
                row[key] = f"photo{row[key]}"

    file = edit_json(plates.write_coco(tmp_path, SHOTS) / "annotations.json", change)
    assert_holds_the_shots(open_image_set(file, labels=True))


def test_exports_that_cannot_be_scored_say_what_to_do(tmp_path):
    video = save_text(tmp_path / "a/annotations.xml", "<annotations><track/></annotations>")
    shutil.rmtree(plates.write_yolo(tmp_path / "b", SHOTS) / "images")
    packed = save_text(tmp_path / "job_1.zip", "PK")
    fixes = {video: "CVAT for images", tmp_path / "b": "without their images", packed: "Unpack"}
    for path, fix in fixes.items():
        with pytest.raises(SimrealError, match=fix):
            open_image_set(path, labels=True)


@contextmanager
def memory_cap(room_bytes=300 * 2**20):
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(
        resource.RLIMIT_AS, (psutil.Process().memory_info().vms + room_bytes, limits[1])
    )
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


def write_entity_bomb(file, root):
    entities = "".join(f'<!ENTITY e{k + 1} "{f"&e{k};" * 10}">' for k in range(10))
    save_text(file, f'<!DOCTYPE a [<!ENTITY e0 "ha">{entities}]><{root}>&e10;</{root}>')


def write_alias_bomb(file):
    rows = "".join(f"a{k + 1}: &a{k + 1} [{f'*a{k}, ' * 10}]\n" for k in range(10))
    save_text(file, f"a0: &a0 [x]\n{rows}names: *a10\n")


def write_huge_png(file):
    data = bytearray(file.read_bytes())
    data[16:24] = struct.pack(">II", 13_000, 13_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    file.write_bytes(data)


def write_sparse(file):
    with file.open("ab") as stream:
        stream.truncate(2**30)


def cut(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def write_cvat_mask(file):
    mask = '<mask label="nut" rle="0, 10000000000" left="0" top="0" width="1e5" height="1e5"/>'
    save_text(file, tools.cvat_text([('name="photo0.png"', mask)]))


def write_brush(file):
    value = {"rle": [255] * 99, "brushlabels": ["nut"]}
    save_json(file, [tools.task("photo0.png", [tools.result(value)])])


@pytest.mark.parametrize(
    ("tool", "name", "spoil", "cause"),
    [
        ("voc", "photo1.xml", partial(write_entity_bomb, root="annotation"), "XML entities"),
        ("cvat", "annotations.xml", partial(write_entity_bomb, root="annotations"), "XML entities"),
        ("cvat-ultralytics", "data.yaml", write_alias_bomb, "counting aliases"),
        ("voc", "photo1.xml", lambda file: save_text(file, "<a>" * 5_000_000), "4,000,000 tags"),
        ("voc", "photo1.png", write_huge_png, "more than 150 megapixels"),
        ("cvat", "annotations.xml", write_sparse, "over the limit of 256 MB"),
        ("label-studio", "project-3.json", write_sparse, "over the limit of 512 MB"),
        ("cvat", "annotations.xml", write_cvat_mask, "does not fit its image"),
        ("label-studio", "project-3.json", write_brush, "not drawn at the image's 192 x 128"),
        ("voc", "photo1.xml", cut, "not valid XML"),
        ("voc", "photo1.xml", lambda file: save_text(file, ""), "not valid XML"),
        ("cvat", "annotations.xml", cut, "not valid XML"),
        ("label-studio", "project-3.json", cut, "not valid JSON"),
        ("cvat", "photo1.png", cut, "truncated"),
    ],
)
def test_bombs_and_truncated_files_are_refused_in_little_memory(tmp_path, tool, name, spoil, cause):
    entry = WRITERS[tool](tmp_path, SHOTS)
    spoil(next(tmp_path.rglob(name)))
    with memory_cap(), pytest.raises(SimrealError, match=f"{name}.*{cause}"):
        for item in open_image_set(entry, labels=True):
            item.load()


MASKS = arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=40))


@settings(derandomize=True, deadline=None)
@given(MASKS)
def test_every_coding_of_a_mask_agrees_with_pycocotools(mask):
    plain, theirs = encode_rle(mask), coco_mask.encode(np.asfortranarray(mask, np.uint8))
    assert np.array_equal(decode_rle(plain), mask)
    assert masks.compress(plain) == masks.compress(theirs) == masks.from_pixels(mask)
    assert masks._expand(theirs["counts"].decode()).tolist() == plain["counts"]


@settings(derandomize=True, deadline=None, max_examples=30)
@given(MASKS, st.booleans())
def test_any_brush_mask_is_unpacked(mask, listed):
    assert np.array_equal(_brush(packed_brush(mask, listed), mask.shape[::-1]), mask)


@pytest.fixture(scope="module")
def label_files(tmp_path_factory):
    names = {"voc": "photo0.xml", "cvat": "annotations.xml", "label-studio": "project-3.json"}
    names["labelme"] = "photo0.json"
    roots = {tool: WRITERS[tool](tmp_path_factory.mktemp(tool), SHOTS[:1]) for tool in names}
    files = [next(root.rglob(names[tool])) for tool, root in roots.items()]
    return [
        (root, file, file.read_text()) for root, file in zip(roots.values(), files, strict=True)
    ]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.integers(0, 3),
    st.integers(0, 10**4),
    st.integers(0, 12),
    st.sampled_from(["", "-", "nan", "1e999", "null", "[]", "{}", '"', "<", "9" * 30, "ß", "\0"]),
)
def test_any_slip_in_a_label_file_is_read_or_explained(label_files, which, place, length, text):
    root, file, original = label_files[which]
    place %= len(original)
    save_text(file, original[:place] + text + original[place + length :])
    try:
        images = open_image_set(root, labels=True)
    except SimrealError as error:
        assert str(root) in str(error)
    else:
        json.dumps([one.boxes.tolist() for one in images.labels], allow_nan=False)
        assert all((one.boxes[:, 2:] > 0).all() for one in images.labels)
