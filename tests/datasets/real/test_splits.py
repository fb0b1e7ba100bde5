import json
import shutil

import numpy as np
import pytest

from simreal_gen.core.errors import SimrealError
from simreal_gen.datasets.real.image_set import open_image_set
from simreal_gen.datasets.real.splits import OTHER, TEST, TRAIN, VAL, split_rank
from tests.datasets.real import tool_exports as tools
from tests.evaluation import plates

SHOTS = {split: plates.shoot(2, seed) for seed, split in enumerate(("train", "val", "test"))}


def write_voc_list(root, split, shots):
    tools.write_voc(root, shots, stem=split)
    tools.save_text(root / f"ImageSets/Main/{split}.txt", f"{split}0\n{split}1\n")


def write_yolo_yaml(root, split, shots):
    """Only the file tells which folder is which split."""
    plates.write_yolo(root, shots, names=None, split=split[::-1])
    file = root / "data.yaml"
    before = file.read_text() if file.exists() else "names: [bolt, nut, washer]\n"
    file.write_text(f"{before}{split}: images/{split[::-1]}\n")


def write_cvat_subset(root, split, shots):
    tools.save_photos(root / "images", shots, split + "{}.png")
    images = [
        (f'name="{name}{k}.png" subset="{name.title()}"', tools.cvat_boxes(shot))
        for name in SHOTS
        for k, shot in enumerate(SHOTS[name])
        if (root / f"images/{name}0.png").exists()
    ]
    tools.save_text(root / "annotations.xml", tools.cvat_text(images))


WRITERS = {
    "bop": lambda root, split, shots: plates.write_bop(root, shots, split),
    "coco": lambda root, split, shots: plates.write_coco(root / split, shots),
    "yolo": lambda root, split, shots: plates.write_yolo(root, shots, split=split),
    "yolo-yaml": write_yolo_yaml,
    "voc": lambda root, split, shots: tools.write_voc(root, shots, split, split),
    "voc-lists": write_voc_list,
    "cvat": write_cvat_subset,
    "label-studio": lambda root, split, shots: tools.write_label_studio(root / split, shots),
    "labelme": lambda root, split, shots: tools.write_labelme(root / split, shots),
    "plain": lambda root, split, shots: tools.save_photos(root / split, shots),
}


def write(root, layout, *splits):
    for split in splits:
        WRITERS[layout](root, split, SHOTS[split])
    return root


def split_of(images):
    pixels = [item.load() for item in images]
    return next(s for s in SHOTS if np.array_equal(pixels, [shot.rgb for shot in SHOTS[s]]))


@pytest.mark.parametrize("labels", [None, False])
@pytest.mark.parametrize("layout", WRITERS)
def test_learning_takes_training_photos_then_validation_photos(tmp_path, layout, labels):
    root = write(tmp_path / "set", layout, "val", "test")
    assert split_of(open_image_set(root, labels, purpose="learn")) == "val"
    images = open_image_set(write(root, layout, "train"), labels, purpose="learn")
    assert split_of(images) == "train" and "Took" in images.notes[0]
    if labels is None and layout != "plain":
        assert split_of(open_image_set(root, labels)) == "test"


@pytest.mark.parametrize("layout", WRITERS)
def test_a_test_split_is_learnt_from_only_if_it_is_named(tmp_path, layout):
    root = write(tmp_path / "set", layout, "test")
    with pytest.raises(SimrealError, match="only a test split") as refusal:
        open_image_set(root, None, purpose="learn")
    named = str(refusal.value).partition("name ")[2].removesuffix(" itself.")
    assert split_of(open_image_set(named, None, purpose="learn")) == "test"


def test_photos_without_a_held_out_folder_are_all_learnt_from(tmp_path):
    shutil.copytree(write(tmp_path, "plain", "train") / "train", tmp_path / "kitchen")
    assert len(open_image_set(tmp_path, False, purpose="learn")) == 4


@pytest.mark.parametrize(
    ("name", "rank"),
    [
        ("test_rig/train", TRAIN),
        ("test/train_wheels", TEST),
        ("annotations/instances_val2017.json", VAL),
        ("TestSet", TEST),
        ("obj_Validation_data", VAL),
        ("latest/valves", OTHER),
    ],
)
def test_a_split_is_told_by_its_name(name, rank):
    assert split_rank(name) == rank


def test_one_coco_file_for_all_splits_keeps_its_test_folder_from_learning(tmp_path):
    root = write(tmp_path, "plain", "train", "test")
    names = sorted(file.relative_to(root).as_posix() for file in root.glob("*/*"))
    images = [{"id": i, "file_name": name} for i, name in enumerate(names)]
    tools.save_text(root / "all.json", json.dumps({"images": images, "annotations": []}))
    learnt = open_image_set(root, None, purpose="learn")
    assert (learnt.layout, split_of(learnt)) == ("coco", "train")


def test_of_bops_splits_photos_go_before_renders_and_the_scored_sensor_first(tmp_path):
    folders = {"train_real": "train", "test_primesense": "test"}
    for folder, split in (folders | {"train_pbr": "val", "test_kinect": "val"}).items():
        plates.write_bop(tmp_path, SHOTS[split], folder)
    assert split_of(open_image_set(tmp_path, True, purpose="learn")) == "train"
    assert split_of(open_image_set(tmp_path, True)) == "test"
