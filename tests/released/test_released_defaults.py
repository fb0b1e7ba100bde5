"""Presets change, and what was made with earlier ones does not. Never make these files again.

`tabletop-N` is `COMMAND`, as the last code with version N of the presets ran it, less the log, the
card, the gallery and models/.
"""

import json
import shlex
import shutil
from pathlib import Path

import pytest
import yaml

from simreal_gen import SimrealError, sample
from simreal_gen.assets.library import AssetLibrary, prepare_assets
from simreal_gen.cli.main import parse_keys
from simreal_gen.datasets.manifest import read_manifest
from simreal_gen.datasets.reader import read_samples
from simreal_gen.pipelines.defaults import LATEST
from simreal_gen.pipelines.generation.card import run_command
from simreal_gen.pipelines.generation.folder import open_folder
from simreal_gen.pipelines.generation.recipe import config_to_continue
from simreal_gen.pipelines.generation.samples import SampleMaker
from simreal_gen.pipelines.run import describe_set
from simreal_gen.pipelines.run_config import config_yaml, deciding_keys, load_run_config
from simreal_gen.pipelines.yaml_files import write_yaml
from simreal_gen.randomizers.compose import SceneDrawer

HERE = Path(__file__).parent
COMMAND = {"scene": "tabletop", "n": 1, "camera.width": 64, "camera.height": 48, "outputs": "rgb"}
RELEASED = pytest.mark.parametrize("version", [1, 2])


def leaves(value, path=""):
    if isinstance(value, dict | list):
        pairs = value.items() if isinstance(value, dict) else enumerate(value)
        return {k: v for key, item in pairs for k, v in leaves(item, f"{path}/{key}").items()}
    return {path: value}


@RELEASED
def test_the_same_command_continues_a_set_with_the_same_draws(version, tmp_path):
    """The bytes follow from the draws, but only on one kind of processor."""
    folder = shutil.copytree(HERE / f"tabletop-{version}", tmp_path / "set")
    config = config_to_continue(COMMAND | {"out": folder, "n": 3}, read_manifest(folder))
    assets = prepare_assets(config, print)
    wanted = describe_set(config, assets, SceneDrawer(config, AssetLibrary(assets)))
    # Built-in meshes may differ in their last bits between processors.
    wanted = wanted.model_copy(update={"assets": read_manifest(folder).assets})
    with open_folder(folder, wanted) as opened:
        opened.begin(config_yaml(config), Path.mkdir)
    assert read_manifest(folder).defaults_version == version
    assert not list(folder.glob("config.edited*"))
    assert config_to_continue(COMMAND | {"out": folder, "n": 3}, read_manifest(folder)) == config

    params = json.loads(json.dumps(SampleMaker(config, assets).draw(0)[1].params(0)))
    (first,) = read_samples(HERE / f"tabletop-{version}")
    drawn, stored = leaves(params), leaves({key: first.json("params")[key] for key in params})
    assert drawn.keys() == stored.keys()
    for path, value in stored.items():
        near = pytest.approx(value, rel=1e-2, abs=1e-4) if isinstance(value, float) else value
        assert drawn[path] == near, path


@RELEASED
@pytest.mark.parametrize("key", ["config", "scene"])
def test_a_stored_config_gives_what_it_gave(version, key):
    folder = HERE / f"tabletop-{version}"
    config = load_run_config({key: folder / "config.yaml"})
    assert config.defaults_version == version
    plain = deciding_keys(load_run_config({"scene": "custom", "n": 1}))
    assert deciding_keys(config) == plain | read_manifest(folder).config


@RELEASED
def test_a_version_can_be_asked_for_and_is_in_the_cards_command(version):
    config = load_run_config(COMMAND | {"defaults_version": str(version)})
    assert (
        deciding_keys(config).items() >= read_manifest(HERE / f"tabletop-{version}").config.items()
    )
    assert load_run_config(parse_keys(shlex.split(run_command(config, 1))[2:])) == config


def test_a_new_set_and_a_hand_written_file_take_the_latest(tmp_path):
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump(COMMAND | {"clutter": {"foreign": 0}}))
    for keys in (COMMAND, {"config": tmp_path / "mine.yaml"}):
        assert yaml.safe_load(config_yaml(load_run_config(keys)))["defaults_version"] == LATEST


def test_a_calibration_from_before_versions_keeps_its_preset(tmp_path):
    fitted = {"tuned_on": str(tmp_path / "cell.frames.yaml"), "camera": {"width": 64, "height": 48}}
    write_yaml(tmp_path / "cell.yaml", fitted)
    keys = {"scene": "tabletop", "n": 1, "config": tmp_path / "cell.yaml"}
    assert load_run_config(keys).defaults_version == 2
    assert load_run_config(keys, usual_version=1).defaults_version == 1
    assert load_run_config(keys | {"defaults_version": LATEST}).defaults_version == LATEST
    assert load_run_config({"scene": "tabletop", "n": 1} | fitted).defaults_version == LATEST


def test_a_key_of_the_eight_views_that_tabletop_had_still_gives_a_sample():
    keys = {"scene": "tabletop", "camera.width": 64, "layout.count": 1, "clutter.enabled": False}
    assert "rgb.jpg" in sample(key="0_7", **keys).members
    with pytest.raises(SimrealError, match="views 0 to 3"):
        sample(key="0_7", views=4, **keys)


@pytest.mark.parametrize(("version", "given"), [(1, {}), (2, {"clutter.covers": "null"})])
def test_unset_covers_are_of_either_version(version, given):
    manifest = read_manifest(HERE / f"tabletop-{version}")
    manifest = manifest.model_copy(update={"config": manifest.config | {"clutter.covers": None}})
    assert config_to_continue(COMMAND | given, manifest).defaults_version == version


@RELEASED
def test_other_keys_are_refused_by_what_the_user_changed(version):
    manifest = read_manifest(HERE / f"tabletop-{version}")
    with pytest.raises(SimrealError, match=r"differently:\n  seed: 0 there, 4 now\nChoose"):
        config_to_continue(COMMAND | {"seed": 4}, manifest)
    with pytest.raises(SimrealError, match=r"layout\.count"):
        config_to_continue(COMMAND | {"defaults_version": version % LATEST + 1}, manifest)


def test_a_version_from_a_later_release_is_refused(tmp_path):
    later = {"defaults_version": LATEST + 1}
    (tmp_path / "later.yaml").write_text(yaml.safe_dump(COMMAND | later))
    with pytest.raises(SimrealError, match=r"later\.yaml: defaults_version=.*upgrade"):
        load_run_config({"config": tmp_path / "later.yaml"})
    with pytest.raises(SimrealError, match=r"the set in out= has defaults_version=.*upgrade"):
        config_to_continue(COMMAND, read_manifest(HERE / "tabletop-2").model_copy(update=later))
