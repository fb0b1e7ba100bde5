import json
import shutil

import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

from simreal_gen.core.errors import SimrealError
from simreal_gen.training.models.backbone import Backbone, backbone_name, load_backbone


def test_a_failed_download_says_how_to_give_a_file(monkeypatch):
    def unreachable(*args, **keys):
        raise ConnectionError("no route")

    monkeypatch.setattr("timm.models._builder.load_state_dict_from_hf", unreachable)
    with pytest.raises(SimrealError, match=r"no route.*backbone=PATH/test_resnet.safetensors"):
        load_backbone("test_resnet", "test_resnet")


@pytest.mark.parametrize("name", ["test_resnet", "test_convnext", "test_efficientnet"])
def test_a_local_file_loads_whatever_the_family(name, tmp_path):
    path = tmp_path / f"{name}.safetensors"
    save_file(timm.create_model(name).state_dict(), path)
    backbone = load_backbone(str(path), backbone_name(str(path), "resnet18"))
    stored = {key.replace("_", "."): value for key, value in load_file(path).items()}
    for key, value in backbone.body.state_dict().items():
        assert torch.equal(value, stored[key.replace("_", ".")])
    maps = backbone(torch.rand(2, 3, 64, 96))
    assert [features.shape[3] for features in maps] == [24, 12, 6, 3]
    assert [features.requires_grad for features in maps] == [False, True, True, True]


def test_a_hub_snapshot_is_known_by_its_config(tiny, tmp_path):
    shutil.copy(tiny["backbone"], tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps({"architecture": "test_resnet"}))
    assert backbone_name(str(tmp_path), "resnet18") == "test_resnet"


def test_other_weights_are_refused_rather_than_skipped(tiny):
    with pytest.raises(SimrealError, match="does not hold the weights of test_efficientnet"):
        load_backbone(str(tiny["backbone"]), "test_efficientnet")


def test_pickles_are_not_read(tmp_path):
    torch.save({}, tmp_path / "weights.pth")
    with pytest.raises(SimrealError, match="not a safetensors file"):
        load_backbone(str(tmp_path / "weights.pth"), "test_resnet")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("resnet18_a1_in1k", "Did you mean resnet18.a1_in1k"),
        ("test_vit", "strides 4, 8, 16 and 32"),
        ("hf-hub:timm/resnet18.a1_in1k", "neither a timm model nor a file"),
    ],
)
def test_unusable_names_are_explained(name, message):
    with pytest.raises(SimrealError, match=message):
        Backbone(name)
