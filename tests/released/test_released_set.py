"""A set that version 0.1.0 wrote keeps opening. Never make its files again to mend a test.

It is `run scene=bin_pick n=4 views=2 shard_size=3 camera.width=64 camera.height=48 layout.count=5`,
less the log, the gallery and models/.
"""

import json
import shutil
from pathlib import Path

import pytest

import simreal_gen
from simreal_gen.datasets.shards.manifest import read_manifest
from simreal_gen.engine.config import load_run_config

SET = Path(__file__).with_name("set-0.1.0")


@pytest.fixture
def copy(tmp_path):
    folder = shutil.copytree(SET, tmp_path / "set")
    (folder / "models").mkdir()
    for name in ("models_info.json", *(f"obj_{number:06d}.ply" for number in range(1, 18))):
        (folder / "models" / name).touch()
    return folder


def test_verify_finds_it_whole(copy):
    assert simreal_gen.verify(data=copy).images == 4
    assert simreal_gen.verify(data=str(copy)).data == copy


def test_no_field_of_its_manifest_is_lost():
    stored = json.loads((SET / "manifest.json").read_bytes())
    read = read_manifest(SET).model_dump(mode="json", exclude_unset=True)
    assert read == stored


def test_the_loader_reads_all_of_it():
    keys = {"split": "all", "shuffle": False, "masks": "amodal", "depth": True, "min_visible": 0}
    [(images, targets)] = simreal_gen.ShardLoader(SET, **keys)
    assert [(int(t["scene_id"]), int(t["view"])) for t in targets] == [
        (0, 0),
        (0, 1),
        (1, 0),
        (1, 1),
    ]
    assert {tuple(image.shape) for image in images} == {(3, 48, 64)}
    for target in targets:
        assert 0 < len(target["boxes"]) == len(target["masks"]) <= 5
        assert target["depth"].numpy().any() and target["masks"].any()


def test_its_config_loads_but_no_other_images_are_added_to_it(copy):
    keys = {"config": copy / "config.yaml", "out": copy, "n": 9}
    config = load_run_config(keys)
    assert (config.camera.width, config.views, config.folder) == (64, 2, copy)
    before = {path: path.read_bytes() for path in copy.glob("*.*")}
    with pytest.raises(simreal_gen.SimrealError, match=r"simreal-gen 0\.1\.0.*another out="):
        simreal_gen.run(**keys)
    assert {path: path.read_bytes() for path in copy.glob("*.*")} == before


def test_verify_names_the_version_that_can_repair_it(copy):
    (copy / "shard-000001.tar").unlink()
    with pytest.raises(simreal_gen.SimrealError, match=r"with simreal-gen 0\.1\.0: .* run config="):
        simreal_gen.verify(data=copy)
