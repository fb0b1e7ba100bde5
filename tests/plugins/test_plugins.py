"""Plugins, found through real entry points."""

import json
import os
import pickle
import re
import shutil
import sys
import tarfile

import numpy as np
import pytest

from simreal_gen.assets.library import AssetLibrary, prepare_assets
from simreal_gen.cli.main import main
from simreal_gen.core.errors import SimrealError
from simreal_gen.engine.config import config_yaml, deciding_keys, load_run_config
from simreal_gen.randomizers.compose import SceneDrawer
from tests.pipelines import runs
from tests.plugins.samples import SMALL, config_of, maker_of, sample_of

ALL = {"strap.enabled": True, "flicker.depth": "uniform(0.2, 0.3)", "backend": "clay"}
HEAD = "from dataclasses import replace\nfrom pathlib import Path\nimport numpy as np\n"
HEAD += "from simreal_gen.plugins import *\n"


def hashes(config):
    return SceneDrawer(config, AssetLibrary(prepare_assets(config))).hashes


def test_a_plugin_that_no_key_names_is_not_imported(examples):
    config = config_of({})
    assert config.plugin_choices == () and "simreal_gen_examples" not in sys.modules
    off = config_of({"flicker.enabled": "false"})
    assert (deciding_keys(off), hashes(off)) == (deciding_keys(config), hashes(config))
    assert maker_of(off).make(0, [0])[1] == maker_of(config).make(0, [0])[1]


def test_the_randomizer_adds_its_strap_and_leaves_the_other_draws(examples):
    plain, config = config_of({}), config_of({"strap.width_m": "uniform(0.03, 0.04)"})
    (before, theirs, _), (scene, streams, _) = (maker_of(c).draw(0) for c in (plain, config))
    params = streams.params(0)
    assert len(scene.instances) == len(before.instances) + 1
    low, high = scene.instances[-1].mesh.bounds
    assert 0.03 <= params["strap"]["width_m"] == pytest.approx(high[1] - low[1]) and low[2] > 0
    assert all(params[name] == theirs.params(0)[name] for name in ("layout", "lighting"))


def test_the_effect_changes_the_light_by_what_it_recorded(examples):
    keys = {"sensor.enabled": False, "flicker.depth": 0.3, "flicker.bands": 2}
    plain, banded = sample_of({"sensor.enabled": False}), sample_of(keys)
    drawn = banded["params"]["flicker"]
    wave = np.sin(2 * np.pi * (np.arange(48) / 48 * drawn["bands"] + drawn["phase"]))
    ratio = banded["rgb"].mean(axis=(1, 2)) / plain["rgb"].mean(axis=(1, 2))
    assert np.corrcoef(wave, ratio)[0, 1] > 0.95
    assert banded["mask_visib"] == plain["mask_visib"]


def test_the_back_end_draws_the_image_and_shares_the_labels(examples):
    traced, clay = sample_of({}), sample_of({"backend": "clay", "clay.strength": 0})
    assert clay["params"]["clay"] == {"ambient": 0.25}
    assert clay["gt_info"] == traced["gt_info"] and (clay["rgb"] != traced["rgb"]).any()


def test_a_sample_does_not_depend_on_how_views_are_split(examples):
    maker = maker_of(pickle.loads(pickle.dumps(config_of(ALL))))
    assert maker.make(0, [0, 1])[1] == maker.make(0, [0])[1] + maker.make(0, [1])[1]


def test_the_stored_config_holds_the_plugins(examples, tmp_path):
    config = config_of(ALL | {"out": str(tmp_path)})
    (tmp_path / "config.yaml").write_text(config_yaml(config))
    assert load_run_config({"config": tmp_path / "config.yaml"}) == config
    assert deciding_keys(config)["flicker.depth"] == "uniform(0.2, 0.3, nominal=0.25)"
    traced = load_run_config({"config": tmp_path / "config.yaml", "backend": "Trace"})
    assert [choice.name for choice in traced.plugin_choices] == ["flicker", "strap"]
    shutil.rmtree(examples)
    with pytest.raises(SimrealError, match="must be installed"):
        load_run_config({"config": tmp_path / "config.yaml"})
    with pytest.raises(SimrealError, match=r"simreal-gen-examples 1\.0.*lacks it.*every node"):
        maker_of(config)


def test_a_plugins_version_and_files_guard_a_set(install, tmp_path, monkeypatch):
    source = HEAD + "class Lut(Effect):\n    table: Path"
    install("luts", source, {"lut": "luts:Lut"})
    monkeypatch.chdir(tmp_path)
    for name, content in (("a", "1"), ("moved", "1"), ("other", "2")):
        (tmp_path / name).write_text(content)
    first, moved, other = (config_of({"lut.table": name}) for name in ("a", "moved", "other"))
    assert first.plugin_choices[0].load().plugin.table == tmp_path / "a"
    assert deciding_keys(first) == deciding_keys(moved)
    before = hashes(first)
    assert before == hashes(moved) != hashes(other)
    (tmp_path / "tables").mkdir()
    empty = hashes(config_of({"lut.table": "tables"}))
    (tmp_path / "tables" / "a").write_text("1")
    assert hashes(config_of({"lut.table": "tables"})) != empty
    with pytest.raises(SimrealError, match=r"lut\.table= is missing"):
        config_of({"lut.enabled": True})
    install("luts", source, {"lut": "luts:Lut"}, version="1.1")
    assert hashes(config_of({"lut.table": "a"})) != before
    with pytest.raises(SimrealError, match=r"luts 1\.0.*has luts 1\.1"):
        maker_of(first)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"flicker.dept": 1}, r"Did you mean flicker\.depth"),
        ({"flicker.depth": "uniform(0, 2)"}, r"flicker\.depth=.*outside the possible"),
        ({"flikker.depth": 1}, "unknown key.*plugins are: .*clay, flicker"),
        ({"backend": "cycles"}, "backend=cycles: expected trace.*plugins are"),
        ({"backend": "flicker"}, "no back end"),
        ({"clay.ambient": 1}, "need backend=clay"),
        ({"scene": "conveyor", "backend": "blenderproc"}, r"camera\.readout_ms=0"),
    ],
)
def test_a_mistake_in_the_keys(examples, keys, message):
    with pytest.raises(SimrealError, match=message):
        config_of(keys)


def method(base, name, body):
    return f"class Odd({base}):\n    def {name}(self, given, *rest):\n        {body}"


SCALED = "replace(given, instances=[replace(i, scale=(2, 2, 2)) for i in given.instances])"
UNKNOWN = "replace(given, instances=[*given.instances, replace(given.instances[1], obj_id=999)])"
MIRRORED = "[replace(c, world_from_camera=np.diag([1, 1, -1, 1])) for c in given.cameras]"
ROLES = "replace(given, objects=[replace(each, role='tool') for each in given.objects])"
BROKEN = {
    "pose is not rigid": method(
        "Randomizer", "change_scene", f"return replace(given, cameras={MIRRORED})"
    ),
    "role 'tool'": method("Randomizer", "change_arrangement", f"return {ROLES}"),
    r"cannot be loaded.*No module named 'nothing'.*odd\.py, line 5": "import nothing",
    "cannot be loaded.*SyntaxError": "def (",
    "cannot be loaded.*no attribute 'Odd'": "",
    "must be a subclass": "def Odd(): ...",
    r"change_scene raised ZeroDivisionError.*odd\.py, line 7": method(
        "Randomizer", "change_scene", "1 / 0"
    ),
    "must return an Arrangement": method("Randomizer", "change_arrangement", "pass"),
    "scaled part": method("Randomizer", "change_scene", f"return {SCALED}"),
    "999, that is no class": method("Randomizer", "change_scene", f"return {UNKNOWN}"),
    r"floats of shape \(3, 48, 64\), not None": method("Effect", "change_light", "pass"),
    "NaN": method("Effect", "change_light", "return given * np.nan"),
    "must return uint8.*not float64": method("Effect", "change_image", "return given / 2"),
    "cannot hold: a set": method("Effect", "change_light", "rest[1].note('a', {1})"),
    "must define render": "class Odd(Backend): ...",
}


@pytest.mark.parametrize("message", BROKEN)
def test_a_broken_plugin_is_named_with_the_cause(install, message):
    install("odd", HEAD + BROKEN[message], {"odd": "odd:Odd"})
    keys = {"backend": "odd"} if "Backend" in BROKEN[message] else {"odd.enabled": True}
    with pytest.raises(SimrealError, match=f"plugin odd.*{message}"):
        sample_of(keys)


def test_an_effect_on_the_image_has_the_last_word(install):
    install("odd", HEAD + method("Effect", "change_image", "return ~given"), {"odd": "odd:Odd"})
    assert (sample_of({"odd.enabled": True})["rgb"] == ~sample_of({})["rgb"]).all()


def test_a_randomizer_may_ask_for_another_draw(install):
    body = "if rest[0].quantile('a') < 0.8: raise SceneError('no')\n        return given"
    install("odd", HEAD + method("Randomizer", "change_scene", body), {"odd": "odd:Odd"})
    maker = maker_of(config_of({"odd.enabled": True}))
    assert {reason for scene in range(3) for reason in maker.draw(scene)[2]} == {"plugin odd: no"}


def test_two_packages_cannot_share_a_name(examples, install):
    install("rival", "", {"strap": "rival:Strap"})
    with pytest.raises(SimrealError, match=r"rival 1\.0 and simreal-gen-examples 1\.0"):
        config_of({"strap.enabled": True})


def test_help_lists_plugins_and_shows_ones_keys(examples, capsys):
    assert main(["run", "--help"]) == 0
    assert "clay, flicker" in capsys.readouterr().out and "simreal_gen_examples" not in sys.modules
    assert main(["run", "--help", "flicker"]) == 0
    assert "flicker.depth=uniform(0, 0.3" in capsys.readouterr().out


def test_doctor_checks_a_plugins_back_end(examples, capsys):
    assert main(["doctor", "backend=clay"]) == 1
    assert re.search(r"backend=clay passes \d+ of", capsys.readouterr().err)


def test_the_page_shows_the_examples_as_they_are(pytestconfig):
    root = pytestconfig.rootpath
    files = "examples/cell.yaml", *(root / "examples/plugins").glob("*.*")
    sources = [(root / file).read_text() for file in files]
    page = (root / "docs/extending.md").read_text()
    blocks = re.findall(r"```(?:python|toml|yaml)\n(.*?)```", page, re.DOTALL)
    assert len(blocks) >= 5
    assert [block for block in blocks if not any(block in text for text in sources)] == []


@pytest.mark.slow
def test_workers_load_all_three_kinds_and_their_keys_guard_the_set(examples, tmp_path):
    paths = filter(None, [str(examples), os.environ.get("PYTHONPATH")])
    env, out = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}, tmp_path / "set"
    keys = SMALL | ALL | {"out": out, "workers": 1}
    runs.finish([*runs.CLI, "run", *runs.words(keys)], env=env)
    shard = out / "shard-000000.tar"
    assert shard.read_bytes().startswith(maker_of(config_of(ALL)).make(0, [0, 1])[1])
    with tarfile.open(shard) as tar:
        params = json.load(tar.extractfile("000000_000001.params.json"))
    assert {"strap", "flicker", "clay"} <= set(params)
    for change in ({"flicker.depth": 0.1}, {"flicker.enabled": False}):
        said = runs.finish(runs.again(out, out, n=4, **change), status=1, env=env).stderr
        assert "made differently" in said and "flicker.depth" in said
