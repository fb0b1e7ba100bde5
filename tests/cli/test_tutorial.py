"""The commands of docs/tutorial.md."""

import re
import shlex

from simreal_gen.cli.main import parse_keys
from simreal_gen.core.config.load import load_config
from simreal_gen.engine.config import load_run_config
from simreal_gen.pipelines.commands import command_config


def test_each_command_has_valid_keys_and_reads_what_an_earlier_one_wrote(pytestconfig):
    text = (pytestconfig.rootpath / "docs/tutorial.md").read_text()
    written, names = set(), set()
    for line in re.findall(r"^simreal-gen (.*)", text, re.MULTILINE):
        name, *words = shlex.split(line)
        keys = parse_keys(words)
        config = load_run_config(keys) if name == "run" else load_config(command_config(name), keys)
        assert {keys[key] for key in ("data", "model") if key in keys} <= written
        written.add(config.out)
        names.add(name)
    assert names == {"inspect", "run", "train", "gap", "export"}
