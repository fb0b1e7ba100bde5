from pathlib import Path
from typing import Literal

import pytest
from pydantic import Field

from simreal_gen.core.config.distributions import Constant, Distribution, Normal, Uniform
from simreal_gen.core.config.load import load_config
from simreal_gen.core.config.section import Count, Section, ranged
from simreal_gen.core.errors import SimrealError


class Lens(Section):
    width: int = Field(640, ge=1)
    height: int = 480
    blur_px: Distribution = ranged(Uniform(0, 1), "Blur.", low=0)
    enabled: bool = True


class Job(Section):
    n: Count = Field(1, ge=1)
    out: str | None = None
    unit: Literal["mm", "m"] = "m"
    outputs: tuple[Literal["rgb", "depth"], ...] = ("rgb",)
    finishes: dict[str, str] = Field(default_factory=dict)
    camera: Lens = Lens(height=100)


def test_text_becomes_what_each_key_needs():
    keys = {"n": "1e6", "outputs": "[rgb, depth]", "camera.enabled": "false", "unit": "MM"}
    job = load_config(Job, keys | {"camera.blur_px": "normal(1, 2)"})
    assert (job.n, job.outputs, job.unit) == (10**6, ("rgb", "depth"), "mm")
    assert job.camera == Lens(height=100, enabled=False, blur_px=Normal(1, 2))


@pytest.mark.parametrize("outputs", ["depth,rgb", "[depth,rgb]", ["depth", "rgb"]])
def test_a_list_needs_no_brackets(outputs):
    assert load_config(Job, {"outputs": outputs}).outputs == ("depth", "rgb")


@pytest.mark.parametrize("text", ["2024", "1e3", "010", "true", "[v2]", "{a}", "a: b #c", "a=b"])
def test_a_text_key_keeps_its_text(text):
    assert load_config(Job, {"out": text}).out == text


def test_paths_and_home_folders_work(monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    assert load_config(Job, {"out": Path("a/b")}).out == "a/b"
    assert load_config(Job, {"out": "~/sets"}).out == "/home/me/sets"


def test_keys_win_over_their_file_which_wins_over_earlier_layers(tmp_path):
    (tmp_path / "my.yaml").write_text("n: 2\nout: 1.10\ncamera:\n  width: 2\ncamera.height: 2\n")
    preset = {"n": 1, "unit": "mm", "camera": {"width": 1, "enabled": False}}
    job = load_config(Job, preset, {"camera": {"height": 3}, "config": tmp_path / "my.yaml"})
    assert job == Job(n=2, out="1.10", unit="mm", camera=Lens(width=2, height=3, enabled=False))


def test_a_distribution_is_replaced_whole():
    first = {"camera": {"blur_px": {"uniform": [0, 5], "nominal": 4}}}
    job = load_config(Job, first, {"camera": {"blur_px": {"normal": [1, 2]}}})
    assert job.camera.blur_px == Normal(1, 2)
    assert load_config(Job, first, {"camera.blur_px": "2"}).camera.blur_px == Constant(2)


def test_tables_merge_and_their_names_may_hold_dots():
    job = load_config(Job, {"finishes": "{nut: zinc}"}, {"finishes.m6.v2": "steel"})
    assert job.finishes == {"nut": "zinc", "m6.v2": "steel"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"camera.widht": 1}, r"'camera.widht'. Did you mean camera.width\?"),
        ({"width": 1}, r"Did you mean camera.width\?"),
        ({"camra.blur": 1}, r"Did you mean camera.blur_px\?"),
        ({"camera": {"outputs": 1}}, r"Did you mean outputs\?"),
        ({"zzz": 1}, "--help lists"),
        ({"camera": "3"}, "camera is a section"),
        ({"n": "1.5"}, "n=1.5: expected a valid integer"),
        ({"n": "0"}, "n=0: expected greater than or equal to 1"),
        ({"out": ""}, "out has an empty value"),
        ({"outputs": "[rgb,mask]"}, "outputs=.*'rgb' or 'depth'"),
        ({"camera.blur_px": "uniform(2, 1)"}, "camera.blur_px=.*backwards"),
        ({"camera.width": 1, "camera": {"width": 2}}, "camera.width is set twice"),
    ],
)
def test_a_mistake_names_its_key(keys, message):
    with pytest.raises(SimrealError, match=message):
        load_config(Job, keys)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("camera: {width: -1}", "camera.width=-1"),
        ("unti: mm", "Did you mean unit"),
        ("camera: {blur_px: uniform(1, 2)}", "put a distribution in quotes"),
        ("n=3", "key: value"),
        ("format_version: 3", "Upgrade"),
        ("format_version: 0", "No release wrote"),
        ("format_version: new", "whole number"),
        ("config: my.yaml", "cannot name another"),
    ],
)
def test_a_mistake_in_a_file_names_the_file(tmp_path, text, message):
    (tmp_path / "my.yaml").write_text(text)
    with pytest.raises(SimrealError, match=rf"my\.yaml.*{message}"):
        load_config(Job, {"config": str(tmp_path / "my.yaml")})
