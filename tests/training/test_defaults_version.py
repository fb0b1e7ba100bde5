"""The default network, and trainings that began before it was the default."""

import json

import numpy as np
import pytest
import timm
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import simreal_gen
from simreal_gen import SimrealError
from simreal_gen.pipelines.train import train
from simreal_gen.training.backbone import backbone_name
from simreal_gen.training.model_files import write_tensors
from simreal_gen.training.plan import resolve
from simreal_gen.training.predictor import Predictor
from simreal_gen.training.settings import Training, default_backbones, recipe_for
from tests.training.shapes import with_info
from tests.training.test_fit import interrupt_after, losses, weights


def untrained_file(name, folder):
    torch.manual_seed(0)
    save_file(timm.create_model(name).state_dict(), path := folder / "weights.safetensors")
    return path


@pytest.fixture(scope="module")
def usual(tiny, tmp_path_factory):
    """The keys of a moment's training of the default network."""
    file = untrained_file(recipe_for("compact").backbone, tmp_path_factory.mktemp("usual"))
    return tiny | {"backbone": file, "holdout_every": 0}


def forget_version(info):
    del info["standardize"], info["training"]["defaults_version"]
    return info


@pytest.mark.parametrize(
    ("version", "name"), [(1, "resnet18.a1_in1k"), (None, "convnext_atto.d2_in1k")]
)
def test_each_version_has_its_backbone_and_knows_its_file_under_any_name(version, name, tmp_path):
    assert resolve(Training(defaults_version=version), {}).backbone == name
    assert backbone_name(str(untrained_file(name, tmp_path)), default_backbones("compact")) == name


def test_a_checkpoint_without_a_version_goes_on_as_the_first(usual, tmp_path, monkeypatch):
    train(**usual, defaults_version=1, out=tmp_path / "whole")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_after(1, patch)
        train(**usual, defaults_version=1, out=tmp_path / "parts")
    path = tmp_path / "parts" / "checkpoint.safetensors"
    with safe_open(path, "pt") as file:
        header = json.loads(file.metadata()["simreal_gen"])
    tensors = load_file(path)
    assert "optimizer/backbone.body.stages_1.blocks.0.mlp.fc1.weight/exp_avg" in tensors
    write_tensors(path, tensors, header | {"model": forget_version(header["model"])})
    with pytest.raises(SimrealError, match="defaults_version: 1 -> 2"):
        train(**usual, defaults_version=2, out=tmp_path / "parts")
    train(**usual, out=tmp_path / "parts")
    whole, parts = weights(tmp_path / "whole"), weights(tmp_path / "parts")
    assert all(torch.equal(whole[name], parts[name]) for name in whole)
    assert not any(name.startswith("norms.") for name in parts)


def test_a_model_without_a_version_predicts_and_keeps_its_network(tiny, rgb, tmp_path):
    old = train(**tiny, defaults_version=1, out=tmp_path / "old").out
    info = forget_version(json.loads((old / "model.json").read_text()))
    (old / "model.json").write_text(json.dumps(info))
    assert len(Predictor(old, min_score=0)(rgb))
    for stated, used in ((None, 1), (2, 2)):
        new = train(**tiny, init=old, defaults_version=stated, out=tmp_path / str(stated))
        assert new.info["training"]["defaults_version"] == used
        assert weights(new.out).keys() == weights(old).keys()


def test_a_later_version_asks_for_an_upgrade(tiny, tmp_path):
    first = train(**tiny, out=tmp_path / "first")
    training = first.info["training"] | {"defaults_version": 99}
    later = with_info(first.out, tmp_path / "later", training=training)
    for keys in ({"out": later}, {"init": later, "out": tmp_path / "next"}):
        with pytest.raises(SimrealError, match=r"defaults_version=99.*[Uu]pgrade"):
            train(**tiny, **keys)


@pytest.mark.slow
def test_the_default_network_learns_alike_in_bfloat16(usual, tmp_path, monkeypatch):
    train(**usual, precision="float32", out=tmp_path / "exact")
    monkeypatch.setattr("simreal_gen.training.devices.fastest_dtype", lambda _: torch.bfloat16)
    train(**usual, out=tmp_path / "half")
    exact, half = ([row["box"] for row in losses(tmp_path / name)] for name in ("exact", "half"))
    assert exact != half
    np.testing.assert_allclose(half, exact, rtol=0.1)


@pytest.mark.slow
def test_the_default_network_exports_to_onnx(usual, rgb, tmp_path):
    import onnxruntime

    model = train(**usual, scale=1, out=tmp_path / "model").out
    assert weights(model)["norms.2.running_mean"].any()
    file = simreal_gen.export(model=model, format="onnx", min_score=0.001, out=tmp_path / "a.onnx")
    theirs = onnxruntime.InferenceSession(file.out).run(["scores"], {"image": rgb})[0]
    ours = Predictor(model, "cpu", 0.001)(rgb).scores
    assert len(ours) >= 3
    np.testing.assert_allclose(theirs[:3], ours[:3], rtol=0.01)
