import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torchvision.ops import masks_to_boxes

from simreal_gen.augment.stage import import_albumentations
from simreal_gen.core.errors import SimrealError
from simreal_gen.datasets.loading.loader import ShardLoader
from simreal_gen.datasets.loading.targets import read_ids
from simreal_gen.datasets.shards.reader import read_samples
from tests.training.shapes import COLOURS, DEPTH_STEPS, write_shapes

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@pytest.fixture(scope="module")
def one_shard(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("one") / "set", n=13, shard_size=16, parts=9)


@pytest.fixture(scope="module")
def six_shards(tmp_path_factory):
    folder = tmp_path_factory.mktemp("six") / "set"
    return write_shapes(folder, n=60, views=4, shard_size=10, size=(48, 32), parts=1)


def items(loader):
    return [pair for images, targets in loader for pair in zip(images, targets, strict=True)]


def numbers(loader):
    return [int(target["image_id"]) for _, target in items(loader)]


@pytest.mark.parametrize("workers", [0, 1])
def test_depth_comes_back_exactly_beside_colour(one_shard, workers):
    image, target = items(ShardLoader(one_shard, depth=True, workers=workers))[0]
    depth = target["depth"].numpy()
    assert (depth.dtype, depth.shape) == (np.uint16, (128, 160))
    assert tuple(depth[0, :3]) == DEPTH_STEPS
    assert depth[50, 50] * target["depth_scale"] == pytest.approx(500)
    assert (image.dtype, image.shape) == (torch.float32, (3, 128, 160))


def test_one_shard_and_four_workers_give_each_sample_once(one_shard):
    assert sorted(numbers(ShardLoader(one_shard, split="all", batch_size=2, workers=4))) == [
        *range(13)
    ]


@pytest.mark.parametrize("batch_size", [1, 2, 3, 8])
@pytest.mark.parametrize("ranks", [2, 3, 13])
def test_ranks_share_one_shard_in_equal_steps(one_shard, ranks, batch_size):
    keys = {"split": "all", "batch_size": batch_size, "world_size": ranks}
    loaders = [ShardLoader(one_shard, rank=rank, **keys) for rank in range(ranks)]
    epochs = [list(loader) for loader in loaders]
    assert {len(epoch) for epoch in epochs} == {len(loaders[0])}
    assert sorted(number for epoch in epochs for number in numbers(epoch)) == [*range(13)]


def test_more_ranks_than_images_is_refused(one_shard, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "14")
    with pytest.raises(SimrealError, match="too few for 14"):
        ShardLoader(one_shard, split="all")


def test_draws_differ_by_sample_and_epoch_and_repeat_by_seed(one_shard):
    shift = import_albumentations().RandomBrightnessContrast(0.3, 0, p=1)
    plain = [image for image, _ in items(ShardLoader(one_shard, split="all", shuffle=False))]

    def draws(loader):
        return [float((a - b).mean()) for (a, _), b in zip(items(loader), plain, strict=True)]

    keys = {"split": "all", "shuffle": False, "batch_size": 2, "transform": shift}
    loader = ShardLoader(one_shard, workers=2, **keys)
    first, second = draws(loader), draws(loader)
    assert len({round(draw * 255) for draw in first + second}) > 20
    assert np.mean(np.abs(np.subtract(first, second)) > 0.005) > 0.8
    again = ShardLoader(one_shard, **keys)
    again.set_epoch(1)
    assert draws(again) == second
    assert draws(ShardLoader(one_shard, seed=1, **keys)) != first


@pytest.mark.parametrize("kind", ["amodal", "visible"])
def test_a_crop_keeps_boxes_masks_classes_poses_and_k_together(one_shard, kind):
    keys = {"split": "all", "boxes": kind, "masks": kind}
    cropped = items(ShardLoader(one_shard, crop=(70, 50), depth=True, **keys))
    counts = [
        sum(len(t["labels"]) for _, t in i)
        for i in (cropped, items(ShardLoader(one_shard, **keys)))
    ]
    assert 0 < counts[0] < counts[1]
    for image, target in cropped:
        assert image.shape[1:] == target["masks"].shape[1:] == target["depth"].shape == (50, 70)
        names = ("boxes", "masks", "labels", "camera_from_model")
        for box, mask, label, pose in zip(*(target[name] for name in names), strict=True):
            tight = masks_to_boxes(mask[None])[0] + torch.tensor([0, 0, 1, 1])
            if kind == "visible":
                assert torch.equal(box, tight)
                assert (torch.tensor(COLOURS[int(label)]) == image[:, mask > 0].T * 255).all()
            elif tight[:2].min() > 0 and tight[2] < 70 and tight[3] < 50:
                centre = target["cam_K"] @ pose[:3, 3].double() / 500
                assert centre[:2] + 0.5 == pytest.approx((box[:2] + box[2:]) / 2, abs=0.01)
                assert torch.equal(box, tight)


def test_transforms_that_move_pixels_are_refused(one_shard):
    library = import_albumentations()
    nested = library.Compose([library.OneOf([library.ToGray(), library.HorizontalFlip()])])
    with pytest.raises(SimrealError, match="HorizontalFlip"):
        ShardLoader(one_shard, transform=nested)
    with pytest.raises(SimrealError, match="allow_shifted=False"):
        ShardLoader(one_shard, transform=library.MotionBlur())


@pytest.mark.parametrize("threshold", [0, 0.1, 0.7])
def test_hidden_parts_are_left_out(one_shard, threshold):
    loaded = items(ShardLoader(one_shard, split="all", shuffle=False, min_visible=threshold))
    for sample, (_, target) in zip(read_samples(one_shard), loaded, strict=True):
        stored = [info["visib_fract"] for info in sample.json("gt_info")]
        expected = [fraction for fraction in stored if fraction >= threshold and fraction > 0]
        assert target["visib_fract"].tolist() == pytest.approx(expected)


def test_the_id_map_agrees_with_masks_decoded_one_by_one(one_shard):
    for sample in read_samples(one_shard):
        expected = sum(value * mask for value, mask in enumerate(sample.masks(), 1))
        assert np.array_equal(read_ids(sample, 128, 160), expected)


def test_whole_scenes_are_held_out(six_shards):
    def scenes(split):
        loader = ShardLoader(six_shards, split=split, holdout_every=5)
        return [int(target["scene_id"]) for _, target in items(loader)]

    assert scenes("validation") == [1] * 4 + [6] * 4 + [11] * 4
    assert len(scenes("train")) == 48 and not {1, 6, 11} & set(scenes("train"))


def test_batches_mix_shards_and_scenes_anew_each_epoch(six_shards):
    loader = ShardLoader(six_shards, split="all", batch_size=10)
    first, second = numbers(loader), numbers(loader)
    assert first != second and sorted(first) == sorted(second)
    for batch in np.reshape(first, (6, 10)):
        assert len(set(batch // 10)) >= 3 and len(set(batch // 4)) >= 6


def test_an_empty_image_gives_empty_targets(tmp_path):
    loader = ShardLoader(write_shapes(tmp_path / "set", n=1, parts=0), masks="amodal")
    target = items(loader)[0][1]
    assert target["boxes"].shape == (0, 4) and target["masks"].shape == (0, 128, 160)


def test_a_cut_shard_is_an_error_without_a_workers_traceback(one_shard, tmp_path):
    shard = shutil.copytree(one_shard, tmp_path / "set") / "shard-000000.tar"
    shard.write_bytes(shard.read_bytes()[:20_000])
    with pytest.raises(SimrealError, match=r"^\S+shard-000000.tar: truncated"):
        items(ShardLoader(shard.parent, workers=1))


def test_the_example_in_the_docs_runs(one_shard, capsys):
    page = (Path(__file__).parents[3] / "docs" / "loader.md").read_text(encoding="utf-8")
    example = page.split("```python\n")[1].split("```")[0]
    import_albumentations()
    names = {}
    exec(example.replace('"out/bin_pick"', repr(str(one_shard))), names)
    assert len(names["boxes"]) == len(names["labels"]) > 0
    assert "disc" in capsys.readouterr().out
