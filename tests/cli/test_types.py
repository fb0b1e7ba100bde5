"""What a type checker sees of the public API."""

import re
import sys

import pytest

import simreal_gen
from simreal_gen import plugins
from simreal_gen.cli.reference import STUB_FILE
from tests.pipelines import runs

# A comment gives the code of the line's error, or the end of the type that it reveals.
PROGRAM = """
from pathlib import Path
from typing import Any, reveal_type

import simreal_gen
from simreal_gen import RunResult, SampleStream, ShardLoader, run
from simreal_gen import nope  # attr-defined
from simreal_gen.plugins import Randomizer, SceneConfig, Uniform

simreal_gen.rnu(scene="bin_pick")  # attr-defined
run(scen="bin_pick")  # call-arg
run(n=[1])  # arg-type
run(image_format="gif")  # arg-type
run(camera={"widht": 320})  # typeddict-unknown-key
run(camera={"mount": {"roll_deg": "level"}})  # typeddict-item
simreal_gen.verify(n=1)  # call-arg
simreal_gen.adapt(method="adr", train={"steps": "many"})  # typeddict-item
ShardLoader("set", batch=4)  # call-arg
SampleStream(out="set")  # call-arg

result: RunResult = run(config=Path("my.yaml"), outputs=["rgb"], class_weights={"bolt": 3, 2: 1})
run(camera={"fov_deg": Uniform(30, 50), "k1": "normal(0, 0.1)", "k2": 0}, belt={"speed_m_s": 0.1})
run(fixtures=[{"box_m": (0.1, 0.1, 0.1), "position_m": [0, 0, 0], "color": [1, 0, 0]}])
others: dict[str, Any] = {"camera.width": 320, "strap": {"enabled": True}}
run(scene="bin_pick", n=1, **others)
simreal_gen.calibrate(real="photos", scene="bin_pick", objects=Path("cad"))
simreal_gen.sample(data=result.out, key="0_0", camera={"width": 320})

reveal_type(result.images)  # int
reveal_type(simreal_gen.__version__)  # str
reveal_type(simreal_gen.verify(data=result.out))  # VerifyResult
reveal_type(simreal_gen.eval(real="photos").metrics["ap"])  # float
reveal_type(next(iter(ShardLoader("set", masks="visible")))[0][0])  # Tensor
with SampleStream(scene="bin_pick", n=None, start=8) as stream:
    reveal_type(stream.position)  # int


class Picky(Randomizer):
    def check(self, config: SceneConfig) -> None:
        reveal_type(config.clutter.enabled)  # bool
"""


def test_the_stub_names_what_the_module_exports():
    pattern = r"^(?:def|class|from .* as) ([A-Za-z]\w*)"
    names = re.findall(pattern, STUB_FILE.read_text("utf-8"), re.MULTILINE)
    assert sorted(names) == dir(simreal_gen)
    assert [getattr(simreal_gen, name).__name__ for name in names] == names


def test_plugins_exports_the_class_of_every_field_of_a_scene():
    classes = [getattr(plugins, name) for name in plugins.__all__]
    fields = [f for each in classes for f in getattr(each, "__dataclass_fields__", {}).values()]
    named = set(re.findall(r"simreal_gen\.[\w.]+\.(\w+)", str([field.type for field in fields])))
    assert "AreaLight" in named and named <= set(plugins.__all__)


@pytest.mark.slow
def test_mypy_passes_the_examples_and_finds_a_users_mistakes(pytestconfig, tmp_path):
    root = pytestconfig.rootpath
    (tmp_path / "program.py").write_text(PROGRAM)
    for page in [root / "README.md", *root.glob("docs/*.md")]:
        if blocks := re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
            (tmp_path / f"page_{page.stem}.py").write_text("\n".join(blocks))
    (tmp_path / "mypy.ini").write_text(
        f"[mypy]\nmypy_path = {root / 'src'}\ncache_dir = {root / '.mypy_cache/users'}\n"
        "follow_imports = silent\nignore_missing_imports = True\ndisallow_untyped_defs = True\n"
    )
    command = [
        sys.executable,
        "-m",
        "mypy",
        ".",
        str(root / "examples/plugins/simreal_gen_examples.py"),
    ]
    report = runs.finish(command, status=1, cwd=tmp_path).stdout
    errors = re.findall(r"^(\S+:\d+): error: .*\[([\w-]+)\]$", report, re.MULTILINE)
    types = re.findall(r'^(\S+:\d+): note: Revealed type is "(?:.*\.)?(.*)"$', report, re.MULTILINE)
    lines = enumerate(PROGRAM.splitlines(), 1)
    expected = {f"program.py:{n}": line.split("# ")[1] for n, line in lines if "# " in line}
    assert dict(errors + types) == expected, report
