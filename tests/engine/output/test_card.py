"""A set's card, with made-up samples in place of workers."""

import re
import shlex
from collections import Counter

import pytest

import simreal_gen
from simreal_gen.cli.main import parse_keys
from simreal_gen.core.storage.files import partial_path
from simreal_gen.datasets.shards import card
from simreal_gen.datasets.shards.class_counts import CountedShard, count_shard, with_shard
from simreal_gen.datasets.shards.format import sample_key, shard_name
from simreal_gen.datasets.shards.manifest import ClassCounts, ClassEntry, Manifest, read_manifest
from simreal_gen.datasets.shards.reader import read_samples, read_shard
from simreal_gen.datasets.shards.writer import pack_sample, seal_shard, write_records
from simreal_gen.engine.config import config_yaml, deciding_keys, load_run_config
from simreal_gen.engine.output import card as run_card
from simreal_gen.engine.output.folder import open_folder
from tests.datasets.export import panels
from tests.messages import collected

RAYS = panels.rays_of(panels.PINHOLE)


def write_models(folder):
    folder.mkdir(exist_ok=True)
    for name in ("models_info.json", *(f"obj_{i:06d}.ply" for i in panels.NAMES)):
        (folder / name).write_text(name)


def fill(out, n, most=99):
    """What `run` does, with the shards finishing last to first. Returns what it said."""
    sizes, said = {"n": n, "views": 1, "shard_size": 3}, []
    config = load_run_config({"scene": "bin_pick", "out": out, **sizes})
    classes = tuple(ClassEntry(id=i, name=name) for i, name in panels.NAMES.items())
    wanted = Manifest(generator_version="1", classes=classes, config=deciding_keys(config), **sizes)
    with open_folder(out, wanted) as folder:
        with collected(said):
            plan = folder.plan()
        folder.begin(config_yaml(config), write_models)
        for index in sorted(set(range(plan.shard_count)) - plan.finished, reverse=True)[:most]:
            records = [
                pack_sample(sample_key(number, 0), panels.members(number, RAYS, panels.PINHOLE))
                for number in plan.samples(index)
            ]
            path = out / shard_name(index)
            entry = seal_shard(path, write_records(path, 0, records), len(records))
            draft = partial_path(path).rename(folder.lease.draft(path.name))
            folder.commit(count_shard(entry, read_shard(draft)))
        with collected(said):
            run_card.write_set_card(folder, config)
    return " ".join(said)


def assert_counts_are_true(out):
    everything, visible = Counter(), Counter()
    for sample in read_samples(out):
        pairs = list(zip(sample.json("gt"), sample.json("gt_info"), strict=True))
        everything.update(pose["obj_id"] for pose, _ in pairs)
        visible.update(pose["obj_id"] for pose, info in pairs if info["visib_fract"] >= 0.1)
    rows = re.findall(r"\n\| (\d+) \| [^|]+ \| (\d+) \| (\d+) \|", card.read_card(out))
    ids = read_manifest(out).class_names
    assert [tuple(map(int, row)) for row in rows] == [(i, everything[i], visible[i]) for i in ids]


def test_counts_hold_through_stops_growth_and_repairs_and_only_a_short_shard_is_read(
    tmp_path, monkeypatch
):
    out, straight, read = tmp_path / "set", tmp_path / "straight", set()
    monkeypatch.setattr(
        run_card, "read_shard", lambda path, count: read.add(count) or read_shard(path, count)
    )
    for n, most in ((8, 2), (8, 99), (13, 1), (13, 99)):
        fill(out, n, most)
        assert_counts_are_true(out)
        assert ("unfinished" in card.read_card(out)) == (most < 99)
    (out / shard_name(1)).write_bytes(b"damaged")
    fill(out, 13, most=0)
    assert "not those of these shards" in card.read_card(out)
    fill(out, 13), fill(straight, 13)
    for name in ("README.md", "manifest.json"):
        assert (out / name).read_bytes() == (straight / name).read_bytes()
    assert read == {1, 2}


@pytest.mark.parametrize("edit", [lambda text: "Mine.", lambda text: text + "Licence: ours.\n"])
def test_a_readme_that_the_user_wrote_or_edited_stays(tmp_path, edit):
    fill(tmp_path, 2)
    (tmp_path / "README.md").write_text(mine := edit(card.read_card(tmp_path)))
    assert "is yours" in fill(tmp_path, 4)
    assert (tmp_path / "README.md").read_text() == mine


def test_the_counts_of_many_shards_stay_small():
    counts, ones = ClassCounts(), {1: 1}
    for index in (*range(0, 200, 2), *range(1, 200, 2), 7):
        own = ClassCounts(shards=((index, index + 1),), instances=ones, visible=ones)
        entry = {"name": shard_name(index), "count": 1, "size_bytes": 1, "sha256": ""}
        counts = with_shard(counts, CountedShard(**entry, counts=own))
    assert counts == ClassCounts(shards=((0, 200),), instances={1: 200}, visible={1: 200})


@pytest.mark.parametrize(
    "keys",
    [
        {"scene": "bin_pick", "outputs": "rgb,masks", "layout.count": "uniform(3, 9)"},
        {"scene": "tabletop", "clutter.enabled": False, "lighting.temperature_k": 5000, "seed": 3},
        {"scene": "conveyor", "camera.readout_ms": "null", "strength": 1e-7},
        {"scene": "tabletop", "shelf.enabled": True},
        {"scene": "conveyor", "belt.enabled": False},
    ],
)
def test_the_command_in_the_card_makes_the_same_config(tmp_path, monkeypatch, keys):
    (tmp_path / "it's `my`\n```\n$parts").mkdir()
    monkeypatch.chdir(tmp_path)
    config = load_run_config({"n": 5, "workers": 3, "objects": "it's `my`\n```\n$parts", **keys})
    manifest = Manifest(generator_version="1", n=5, views=1, shard_size=1, classes=())
    text = card.card_text(manifest, [], [run_card.run_command(config, 5)], {})
    words = parse_keys(shlex.split(card.run_command_in(text))[2:])
    assert config_yaml(load_run_config(words)) == config_yaml(config)
    assert "workers" not in words and "camera.width" not in words


@pytest.mark.slow
def test_a_real_run_leaves_a_card_that_its_exports_quote(reference, tmp_path):
    assert_counts_are_true(reference)
    assert read_manifest(reference).class_counts.shards == ((0, 3),)
    assert "Counting" not in (reference / "run.log").read_text()
    command = card.run_command_in(card.read_card(reference))
    assert "camera.width=160" in command and "m6.v2" in card.read_card(reference)
    simreal_gen.export(data=reference, format="coco", out=tmp_path)
    assert f"{command}\nsimreal-gen export" in card.read_card(tmp_path)
