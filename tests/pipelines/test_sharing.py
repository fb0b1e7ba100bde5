"""What users pass on shows none of their paths, host names or photos' names, and still works."""

import shutil
import socket

import cv2
import numpy as np
import pytest
import trimesh

import simreal_gen
from simreal_gen import SimrealError
from simreal_gen.datasets.shards import card
from simreal_gen.datasets.shards.manifest import Manifest, write_manifest
from simreal_gen.engine.config import config_yaml, load_run_config
from simreal_gen.engine.output.log import redacted
from tests.pipelines import runs


@pytest.fixture
def home(tmp_path):
    """Whatever must not show has `secret` in its name."""
    home = tmp_path / "secret user"
    runs.write_parts(home / "secret cad")
    trimesh.creation.box((9, 9, 9)).export(home / "secret cad" / ".." / "post.stl")
    (home / "secret photos").mkdir()
    photo = np.random.default_rng(0).integers(60, 200, (48, 64, 3), np.uint8)
    cv2.imwrite(str(home / "secret photos" / "secret cell.png"), photo)
    return home


def leaks(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert files
    return [path.name for path in files if b"secret" in path.read_bytes()]


def new_machine(monkeypatch, folder, *places):
    for place in places or ("SIMREAL_CACHE", "XDG_STATE_HOME", "HOME"):
        monkeypatch.setenv(place, str(folder / place))


def stored_set(home, **keys):
    fixtures = [{"file": str(home / "post.stl"), "unit": "mm"}]
    keys |= {"scene": "tabletop", "n": 1, "objects": home / "secret cad", "fixtures": fixtures}
    config, out = load_run_config(keys | {"out": home / "set"}), home / "set"
    out.mkdir()
    write_manifest(out, Manifest(generator_version="1", n=1, views=1, shard_size=1, classes=()))
    (out / "config.yaml").write_text(config_yaml(config))
    return config, out


def test_a_sets_config_works_here_even_without_the_cache_and_follows_the_set(home, monkeypatch):
    config, out = stored_set(home)
    assert leaks(out) == []
    new_machine(monkeypatch, home, "SIMREAL_CACHE")
    assert load_run_config({"config": out / "config.yaml"}) == config
    moved = out.rename(home / "moved")
    assert load_run_config({"config": moved / "config.yaml"}).folder == moved
    assert load_run_config({"config": shutil.copy(moved / "config.yaml", home)}).folder == out


@pytest.mark.parametrize("place", ["SIMREAL_CACHE", "XDG_STATE_HOME"])
def test_a_damaged_note_gives_no_other_path_and_is_written_again(home, monkeypatch, place):
    new_machine(monkeypatch, home)
    config, out = stored_set(home)
    notes = {note: note.read_bytes() for note in (home / "SIMREAL_CACHE" / "paths").iterdir()}
    damaged = [file for file in (home / place).rglob("*") if file.is_file()]
    for note in damaged:
        note.write_bytes(note.read_bytes()[:-2])
    assert load_run_config({"config": out / "config.yaml"}) == config
    config_yaml(config)
    assert {note: note.read_bytes() for note in notes} == notes


def test_another_machine_is_told_which_paths_to_give(home, monkeypatch):
    config, out = stored_set(home)
    new_machine(monkeypatch, home)
    with pytest.raises(SimrealError, match=r"Add objects=PATH fixtures=PATH$"):
        load_run_config({"config": out / "config.yaml"})
    given = {"objects": config.objects, "fixtures": config.fixtures}
    assert load_run_config({"config": out / "config.yaml", **given}) == config


def test_paths_are_kept_if_asked_for(home, monkeypatch):
    config, out = stored_set(home, keep_paths=True)
    new_machine(monkeypatch, home)
    assert load_run_config({"config": out / "config.yaml"}) == config


def test_a_calibrated_config_moves_with_its_files(home, monkeypatch):
    simreal_gen.calibrate(real=home / "secret photos", out=home / "fit" / "cell.yaml")
    assert [name for name in leaks(home / "fit") if name.endswith(".yaml")] == []
    moved = (home / "fit").rename(home / "moved")
    new_machine(monkeypatch, home)
    config = load_run_config({"config": moved / "cell.yaml", "scene": "tabletop", "n": 1})
    assert config.tuned_on == str(moved / "cell.frames.yaml")


def test_the_paths_in_an_earlier_card_are_not_quoted():
    words = "'objects=/secret user/cad' 'fixtures=[{file: /secret/a.stl}]' classes=s3://secret/a"
    command = card.run_command_in(f"```sh\nsimreal-gen run scene=tabletop {words} seed=3\n```")
    assert "secret" not in command and command.count("local:") == 3 and "seed=3" in command


@pytest.mark.parametrize(
    ("message", "logged"),
    [
        ("Making 8 images in my out/a on 1 worker.", "Making 8 images in <path> on 1 worker."),
        ("objects: /my cad/v 2/a.stl is open.", "objects: <path> is open."),
        ('File "/opt/my env/a.py", line 3', 'File "<path>", line 3'),
        ("s3://bucket/set holds 7 images.", "<path> holds 7 images."),
        ("Node gpu-7.corp (10.0.0.7) joins.", "Node <host> joins."),
        ("No answer from 10.0.0.7:6379.", "No answer from <host>."),
        (f"Stopped: {socket.gethostname()} is full.", "Stopped: <host> is full."),
        ("Stopped: my cell.JPG is cut short.", "A message that may name photos is left out."),
        ("backgrounds: left out Anna/.", "A message that may name photos is left out."),
        ("3 of 8 images (37.5%), 1/2 done at 10:15:02", None),
    ],
)
def test_the_log_keeps_its_messages_without_places(message, logged):
    assert redacted(message, ["my out/a", "/my cad"]) == (logged or message)


@pytest.mark.slow
def test_a_set_its_exports_and_its_model_show_nothing_private(home):
    pytest.importorskip("onnxruntime")
    from tests.training.shapes import write_backbone

    photos, out = home / "secret photos", home / "shared"
    fit = simreal_gen.calibrate(real=photos, out=home / "secret fit.yaml")
    keys = {"scene": "tabletop", "n": 4, "objects": home / "secret cad", "unit": "mm", "workers": 1}
    keys |= {"backgrounds": photos, "textures": photos, "physics.concave": False}
    simreal_gen.run(config=fit.out, out=out / "set", **keys)
    for layout in ("coco", "yolo", "bop"):
        simreal_gen.export(data=out / "set", format=layout, out=out / layout)
    tiny = {"backbone": write_backbone(home), "steps": 1, "batch_size": 2, "crop_size": 96}
    simreal_gen.train(data=out / "set", out=out / "model", workers=0, device="cpu", **tiny)
    simreal_gen.export(model=out / "model", format="onnx", out=out / "model.onnx")
    assert leaks(out) == []
    assert b"simreal_gen/" not in (out / "model.onnx").read_bytes()
    assert simreal_gen.sample(data=out / "set", key="000000_000001").differing == ()
