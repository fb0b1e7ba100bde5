"""Each layout, through readers of others and through our own."""

import json
import tarfile

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import simreal_gen
from simreal_gen.datasets.loading.index import ShardIndex
from simreal_gen.datasets.real.image_set import open_image_set
from simreal_gen.datasets.real.masks import from_polygons, join_rings, to_polygons
from simreal_gen.datasets.shards.reader import read_samples
from tests.datasets import bars
from tests.datasets.export import panels
from tests.datasets.export.panels import HEIGHT, NAMES, WIDTH

pytestmark = pytest.mark.filterwarnings("ignore:__array__:DeprecationWarning")  # in pycocotools


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return panels.write_set(tmp_path_factory.mktemp("panels"))


def of_split(data, split):
    """The samples that training puts there."""
    index = ShardIndex(data, {"train": "train", "val": "validation"}[split])
    return [index.sample(number) for number in index.numbers]


def labels_of(sample, key="bbox_obj"):
    """Class, corners and mask of each part that shows a tenth."""
    rows = zip(sample.json("gt"), sample.json("gt_info"), sample.masks(), strict=True)
    return [
        (pose["obj_id"], [max(x, 0), max(y, 0), min(x + w, WIDTH), min(y + h, HEIGHT)], mask)
        for pose, info, mask in rows
        for x, y, w, h in [info[key]]
        if info["visib_fract"] >= 0.1
    ]


@pytest.mark.parametrize("keys", [{}, {"masks": "polygons", "boxes": "visible"}])
def test_pycocotools_reads_every_box_and_mask(data, tmp_path, keys):
    result = simreal_gen.export(data=data, format="coco", out=tmp_path, **keys)
    assert (result.images, result.instances) == ({"train": 6, "val": 2}, {"train": 30, "val": 5})
    for split in ("train", "val"):
        coco = COCO(tmp_path / f"annotations/instances_{split}.json")
        assert {i: category["name"] for i, category in coco.cats.items()} == NAMES
        assert list(coco.anns) == list(range(1, len(coco.anns) + 1))
        for image, sample in zip(coco.imgs.values(), of_split(data, split), strict=True):
            file = tmp_path / "images" / split / image["file_name"]
            assert file.read_bytes() == sample.read("rgb.png")
            expected = labels_of(sample, "bbox_visib" if keys else "bbox_obj")
            entries = coco.imgToAnns[image["id"]]
            for entry, (obj_id, corners, mask) in zip(entries, expected, strict=True):
                x, y, w, h = entry["bbox"]
                assert (entry["category_id"], [x, y, x + w, y + h]) == (obj_id, corners)
                assert np.array_equal(coco.annToMask(entry), mask) and entry["area"] == mask.sum()
    found = coco.loadRes([{**entry, "score": 1} for entry in coco.anns.values()])
    scoring = COCOeval(coco, found, "bbox")
    scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    assert scoring.stats[0] == pytest.approx(1)


@pytest.mark.slow
def test_torchvision_loads_the_coco_export(data, tmp_path):
    from torchvision.datasets import CocoDetection, wrap_dataset_for_transforms_v2

    simreal_gen.export(data=data, format="coco", out=tmp_path)
    plain = CocoDetection(tmp_path / "images/train", tmp_path / "annotations/instances_train.json")
    loaded = wrap_dataset_for_transforms_v2(plain, target_keys=("labels", "boxes", "masks"))
    for index, sample in enumerate(of_split(data, "train")):
        image, target = loaded[index]
        ids, corners, masks = map(list, zip(*labels_of(sample), strict=True))
        assert (target["labels"].tolist(), target["boxes"].tolist()) == (ids, corners)
        assert np.array_equal(target["masks"], masks) and np.array_equal(image, sample.rgb())


@pytest.mark.parametrize("masks", ["none", "polygons"])
def test_supervision_loads_the_yolo_export(data, tmp_path, masks):
    from supervision import DetectionDataset

    simreal_gen.export(data=data, format="yolo", out=tmp_path, masks=masks)
    folders = yaml.safe_load((tmp_path / "data.yaml").read_bytes())
    for split in ("train", "val"):
        paths = folders[split], f"labels/{split}", "data.yaml"
        loaded = DetectionDataset.from_yolo(*(str(tmp_path / path) for path in paths))
        assert loaded.classes == list(NAMES.values()) and len(loaded) == len(of_split(data, split))
        for sample in of_split(data, split):
            found = loaded.annotations[str(tmp_path / folders[split] / f"{sample.key}.png")]
            expected = labels_of(sample, "bbox_obj" if masks == "none" else "bbox_visib")
            assert [list(NAMES)[i] for i in found.class_id] == [row[0] for row in expected]
            for k, (_, corners, mask) in enumerate(expected):
                assert found.xyxy[k] == pytest.approx(corners, abs=1e-3)
                if masks == "polygons":  # it fills the pixels that the outline touches too
                    assert found.mask[k][mask].all()
                    assert found.mask[k].sum() < mask.sum() + 2 * (
                        sum(corners[2:]) - sum(corners[:2])
                    )


@pytest.mark.parametrize(
    "keys",
    [
        {"format": "coco"},
        {"format": "yolo"},
        {"format": "yolo", "masks": "polygons"},
        {"format": "bop"},
    ],
)
def test_our_own_readers_give_back_the_validation_split(data, tmp_path, keys):
    simreal_gen.export(data=data, out=tmp_path, **keys)
    images = open_image_set(tmp_path, labels=True)
    assert images.layout == keys["format"] and images.has_masks == (keys != {"format": "yolo"})
    samples = [s for s in of_split(data, "val") if s.json("gt") or keys["format"] != "bop"]
    for item, sample in zip(images, samples, strict=True):
        assert np.array_equal(item.load(), sample.rgb())
        expected = labels_of(sample, "bbox_visib" if "masks" in keys else "bbox_obj")
        for k, (obj_id, corners, mask) in zip(
            np.flatnonzero(~item.labels.ignore), expected, strict=True
        ):
            x, y, w, h = item.labels.boxes[k]
            assert [x, y, x + w, y + h] == pytest.approx(corners, abs=1e-3)
            assert images.classes[item.labels.obj_ids[k]] in (NAMES[obj_id], f"obj_{obj_id:06d}")
            assert not item.load_masks or np.array_equal(
                coco_mask.decode(item.load_masks()[k]), mask
            )


@settings(derandomize=True, deadline=None, max_examples=200)
@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=14)))
def test_filling_the_polygons_gives_any_mask_back(mask):
    rings = to_polygons(mask)
    for polygons in (rings, [join_rings(rings)] if rings else []):
        filled = from_polygons([ring.ravel().tolist() for ring in polygons], *mask.shape[::-1])
        assert np.array_equal(coco_mask.decode(filled), mask)


def bop_view(root, sample):
    scene = root / ("val" if sample.scene_id == 1 else "train_pbr") / f"{sample.scene_id:06d}"
    view = {
        name: json.loads((scene / f"scene_{name}.json").read_bytes())[str(sample.view)]
        for name in ("camera", "gt", "gt_info")
    }
    for kind in ("rgb", "depth", "mask", "mask_visib"):
        files = sorted(scene.glob(f"{kind}/{sample.view:06d}*.png"))
        view[kind] = np.array([Image.open(file) for file in files])
    return view


def test_bop_scene_folders_hold_each_sample_whole(data, tmp_path):
    simreal_gen.export(data=data, format="bop", out=tmp_path)
    for sample in (sample for sample in read_samples(data) if sample.json("gt")):
        view = bop_view(tmp_path, sample)
        assert [info.pop("bbox_in_image") for info in view["gt_info"]] == list(
            map(bars.box, view["mask"])
        )
        assert (view["gt"], view["gt_info"]) == (sample.json("gt"), sample.json("gt_info"))
        assert view["camera"].items() < sample.json("camera").items()
        assert np.array_equal(view["depth"][0], sample.depth())
        for kind in ("mask", "mask_visib"):
            assert np.array_equal(view[kind], np.array(sample.masks(kind)) * 255)
    assert json.loads((tmp_path / "camera.json").read_bytes())["fy"] == 155
    for file in (data / "models").iterdir():
        for folder in ("models", "models_eval"):
            assert (tmp_path / folder / file.name).read_bytes() == file.read_bytes()


def test_bop_gets_the_annotations_and_targets_that_its_scripts_score(tmp_path):
    simreal_gen.export(data=bars.write_set(tmp_path / "set"), format="bop", out=tmp_path / "bop")
    coco = COCO(tmp_path / "bop/val/000001/scene_gt_coco.json")
    assert list(coco.anns.values()) == bars.coco_annotations()
    assert (tmp_path / "bop/val/000001" / coco.imgs[0]["file_name"]).is_file()
    parts, images = (
        json.loads((tmp_path / f"bop/test_targets_bop{year}.json").read_bytes())
        for year in (19, 24)
    )
    assert images == [{"scene_id": 1, "im_id": 0}]
    assert parts == [images[0] | {"obj_id": i, "inst_count": i} for i in (1, 2)]


def test_bop_gets_no_image_without_a_part(data, tmp_path):
    result = simreal_gen.export(data=data, format="bop", out=tmp_path)
    assert result.images == {"train": 6, "val": 1} and "Left out 1 image" in result.notes[0]
    for scene in tmp_path.glob("*/0*"):
        poses = json.loads((scene / "scene_gt.json").read_bytes())
        assert all(poses.values()) and len(poses) == len(list(scene.glob("rgb/*")))
        assert poses.keys() == json.loads((scene / "scene_camera.json").read_bytes()).keys()


@pytest.mark.parametrize("lens", [panels.PINHOLE, ("opencv", (-0.25, 0.1, 0, 0, 0))])
def test_bop_toolkit_reads_every_image_and_every_key(tmp_path, lens):
    reason = "bop_toolkit is not installed; it is only on GitHub"
    scenewise = pytest.importorskip("bop_toolkit_lib.dataset.bop_scenewise", reason=reason)
    webdataset = pytest.importorskip("bop_toolkit_lib.dataset.bop_webdataset", reason=reason)
    data = panels.write_set(tmp_path / "set", lens=lens)
    simreal_gen.export(data=data, format="bop", out=tmp_path / "bop")
    shards = data if lens == panels.PINHOLE else tmp_path / "copy"
    simreal_gen.export(data=data, format="bop", shards=True, out=shards)
    index = json.loads((shards / "key_to_shard.json").read_bytes())
    assert len(index) == len(list(tmp_path.glob("bop/*/*/rgb/*"))) == 7
    for key, shard in index.items():
        [scene] = tmp_path.glob(f"bop/*/{key[:6]}")
        file = shards / f"shard-{shard:06d}.tar"
        packed = webdataset.load_image_data(file, key, rgb_suffix=".png")
        loose = scenewise.load_image_data(scene, key[7:], load_gt=True)
        assert np.array_equal(packed["mask_visib"], loose["mask_visib"] > 0)


@pytest.mark.parametrize(
    "lens", [("opencv", (-0.25, 0.1, 0.004, -0.003, 0)), ("fisheye", (0,) * 4)]
)
def test_a_distorted_set_becomes_the_set_of_a_pinhole(data, tmp_path, lens):
    bent = panels.write_set(tmp_path / "bent", n=2, lens=lens)
    result = simreal_gen.export(data=bent, format="bop", out=tmp_path / "bop")
    assert "Undistorted 2 images" in result.notes[0]
    for stored, ideal in zip(read_samples(bent), read_samples(data), strict=False):
        view = bop_view(tmp_path / "bop", ideal)
        assert "cam_dist" not in view["camera"]
        wrong, wrong_before = (d != ideal.depth() for d in (view["depth"][0], stored.depth()))
        assert wrong.sum() < wrong_before.sum() / 3
        assert set(np.unique(view["depth"])) == set(np.unique(ideal.depth()))
        assert (np.abs(view["rgb"][0].astype(int) - ideal.rgb()) > 40).mean() < 0.01
        for k, (info, true) in enumerate(zip(view["gt_info"], ideal.json("gt_info"), strict=True)):
            for key in ("bbox_obj", "bbox_visib"):
                assert info[key] == pytest.approx(true[key], abs=2)
            assert info["visib_fract"] == pytest.approx(true["visib_fract"], abs=0.05)
            assert info["px_count_visib"] == np.count_nonzero(view["mask_visib"][k])


def test_key_to_shard_leads_to_each_image_and_follows_a_set_that_grows(tmp_path):
    for n in (4, 8):
        simreal_gen.export(data=panels.write_set(tmp_path, n), format="bop", shards=True)
    file = tmp_path / "key_to_shard.json"
    index = json.loads(file.read_bytes())
    assert len(index) == 7 and "000001_000001" not in index  # which shows no part
    for key, shard in index.items():
        with tarfile.open(tmp_path / f"shard-{shard:06d}.tar") as archive:
            assert f"{key}.rgb.png" in archive.getnames()
    file.write_text('{"mine": 1}')
    with pytest.raises(simreal_gen.SimrealError, match="is not of this set"):
        simreal_gen.export(data=tmp_path, format="bop", shards=True)
    assert file.read_text() == '{"mine": 1}'
