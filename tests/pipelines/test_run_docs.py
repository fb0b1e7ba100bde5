"""The examples in docs/run.md and docs/format.md."""

import re
import shlex

import pytest

from simreal_gen.cli.main import parse_keys
from simreal_gen.core.config.distributions import Uniform
from simreal_gen.engine.config import load_run_config
from tests.pipelines import runs


def block(pytestconfig, page, language):
    text = (pytestconfig.rootpath / "docs" / page).read_text()
    return re.search(rf"```{language}\n(.*?)```", text, re.DOTALL)[1]


def test_the_config_file_loads(pytestconfig, tmp_path):
    (tmp_path / "my.yaml").write_text(block(pytestconfig, "run.md", "yaml"))
    config = load_run_config({"config": tmp_path / "my.yaml"})
    assert (config.n, config.lighting.temperature_k) == (10_000, Uniform(4000, 6500, 5000))


def test_each_kind_of_value_changes_the_config(pytestconfig):
    table = (pytestconfig.rootpath / "docs/run.md").read_text().split("| Kind |")[1]
    examples = re.findall(r"`(.*?)`", table.split("\n\n")[0])
    base = {"scene": "bin_pick", "n": 1, "layout.count": 1}
    assert examples
    for example in examples:
        assert load_run_config(base | parse_keys(shlex.split(example))) != load_run_config(base)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:__array__ implementation")
def test_the_reader_reads_a_real_set(pytestconfig, reference):
    names = {}
    exec(block(pytestconfig, "format.md", "python").replace("out/bin_pick", str(reference)), names)
    assert names["depth_mm"].shape == names["masks"][0].shape == (runs.HEIGHT, runs.WIDTH)
