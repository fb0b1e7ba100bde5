"""The shards, through readers that know nothing of simreal-gen."""

import json
import socket

import numpy as np
import pytest

from simreal_gen.datasets.shards import card
from simreal_gen.datasets.shards.manifest import read_manifest
from simreal_gen.datasets.shards.reader import read_samples
from tests.datasets.export import panels

pytestmark = pytest.mark.slow
TABLES = ("camera", "gt", "gt_info", "mask", "mask_visib", "params")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """One image has no part, and the last has more than any before it."""
    folder = panels.write_set(tmp_path_factory.mktemp("panels"))
    card.write_card(folder, card.hub_header(read_manifest(folder)))
    return folder


def test_webdataset_gives_every_member_of_every_sample(data):
    import webdataset

    shards = sorted(map(str, data.glob("shard-*.tar")))
    rows = webdataset.WebDataset(shards, shardshuffle=False)
    for row, sample in zip(rows, read_samples(data), strict=True):
        members = {name: value for name, value in row.items() if not name.startswith("__")}
        assert row["__key__"] == sample.key
        assert members == {name: sample.read(name) for name in sample.spans}


@pytest.mark.parametrize("streaming", [False, True])
def test_hugging_face_datasets_loads_the_folder(data, tmp_path, monkeypatch, streaming):
    import datasets
    import huggingface_hub

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("it went online"))
    rows = datasets.load_dataset(str(data), split="train", streaming=streaming, cache_dir=tmp_path)
    for row, sample in zip(rows, read_samples(data), strict=True):
        assert row["__key__"] == sample.key
        assert np.array_equal(row["rgb.png"], sample.rgb())
        assert np.array_equal(row["depth.png"], sample.depth())
        for name in TABLES:
            theirs, ours = (
                json.loads(json.dumps(table), parse_float=lambda text: round(float(text), 7))
                for table in (row[f"{name}.json"], sample.json(name))
            )
            assert theirs == ours
