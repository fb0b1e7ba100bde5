"""Presets change, and stored configs keep their values. Never make these files again.

`tabletop-N` is `COMMAND`, as the last code with version N of the presets ran it, less the log, the
card, the gallery and models/.
"""

import shlex
from pathlib import Path

import pytest
import yaml

from simreal_gen import SimrealError, sample
from simreal_gen.cli.main import parse_keys
from simreal_gen.datasets.manifest import read_manifest
from simreal_gen.pipelines.defaults import LATEST
from simreal_gen.pipelines.generation.card import run_command
from simreal_gen.pipelines.run_config import config_yaml, deciding_keys, load_run_config
from simreal_gen.pipelines.yaml_files import write_yaml

HERE = Path(__file__).parent
COMMAND = {"scene": "tabletop", "n": 1, "camera.width": 64, "camera.height": 48, "outputs": "rgb"}
RELEASED = pytest.mark.parametrize("version", [1, 2])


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


def test_a_version_from_a_later_release_is_refused(tmp_path):
    later = {"defaults_version": LATEST + 1}
    (tmp_path / "later.yaml").write_text(yaml.safe_dump(COMMAND | later))
    with pytest.raises(SimrealError, match=r"later\.yaml: defaults_version=.*upgrade"):
        load_run_config({"config": tmp_path / "later.yaml"})
