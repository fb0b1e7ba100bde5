import shlex

import numpy as np
import pytest

import simreal_gen
from simreal_gen.cli.main import parse_keys
from simreal_gen.core.errors import SimrealError
from simreal_gen.datasets.shards.encode import encode_sample
from simreal_gen.datasets.shards.manifest import ClassEntry, Manifest, write_manifest
from simreal_gen.datasets.shards.writer import write_shard
from simreal_gen.engine.config import config_yaml, load_run_config
from simreal_gen.scene.camera import Camera, Intrinsics


@pytest.fixture
def folder(tmp_path):
    """A whole set of one empty image."""
    folder = tmp_path / "set"
    (folder / "models").mkdir(parents=True)
    for name in ("models_info.json", "obj_000007.ply"):
        (folder / "models" / name).touch()
    camera = Camera(Intrinsics(16, 16, 16, 16, 7.5, 7.5), np.eye(4))
    members = encode_sample(camera, [], np.zeros((16, 16, 3), np.uint8), None, {}, ["rgb"])
    shard = write_shard(folder / "shard-000000.tar", {"000000_000000": members})
    sizes = {"n": 1, "views": 1, "shard_size": 1, "outputs": ("rgb",)}
    classes = (ClassEntry(id=7, name="lid"),)
    write_manifest(
        folder, Manifest(generator_version="1", classes=classes, shards=(shard,), **sizes)
    )
    config = load_run_config({"scene": "bin_pick", "out": folder, **sizes})
    (folder / "config.yaml").write_text(config_yaml(config))
    assert simreal_gen.verify(data=folder).images == 1
    return folder


def test_the_advised_command_repairs_a_moved_set_where_it_is_now(folder):
    moved = folder.rename(folder.with_name("my copy"))
    (moved / "shard-000000.tar").unlink()
    with pytest.raises(SimrealError) as caught:
        simreal_gen.verify(data=moved)
    words = shlex.split(str(caught.value).partition("simreal-gen run ")[2])
    assert load_run_config(parse_keys(words)).folder == moved


def test_a_set_that_lacks_a_model_is_not_whole(folder):
    (folder / "models/obj_000007.ply").unlink()
    with pytest.raises(SimrealError, match=r"models/obj_000007\.ply: it is missing"):
        simreal_gen.verify(data=folder)
