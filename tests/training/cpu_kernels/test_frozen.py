import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

from simreal_gen.training.cpu_kernels import winograd_bfloat16
from simreal_gen.training.cpu_kernels.frozen import fuse_frozen_layers
from simreal_gen.training.cpu_kernels.stem import run_stem
from simreal_gen.training.cpu_kernels.stem_float32 import run_float32_stem
from simreal_gen.training.models.backbone import Backbone


@pytest.fixture(autouse=True)
def on_any_cpu(monkeypatch):
    monkeypatch.setattr(winograd_bfloat16, "is_fast", lambda: True)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    torch.manual_seed(0)


def plain_and_short(name):
    plain = Backbone(name)
    plain.freeze_batchnorm()
    for norm in plain.modules():
        if isinstance(norm, nn.BatchNorm2d):
            for values in (norm.weight, norm.running_var):
                nn.init.uniform_(values, 0.5, 1.5)
            for values in (norm.bias, norm.running_mean):
                nn.init.normal_(values, std=0.3)
    short = copy.deepcopy(plain)
    fuse_frozen_layers(short)
    return plain, short


@pytest.mark.parametrize(
    "run, threads, size, rounding",
    [
        (run_stem, 1, (4, 16), 4e-3),
        (run_stem, 2, (20, 48), 4e-3),
        (run_float32_stem, 1, (4, 32), 0),
        (run_float32_stem, 2, (20, 96), 0),
    ],
)
def test_the_stem_is_a_convolution_relu_and_pooling(run, threads, size, rounding, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    images, weight = (torch.randn(s).bfloat16().float() for s in [(3, 3, *size), (64, 3, 7, 7)])
    bias = torch.randn(64)
    wanted = functional.max_pool2d(functional.conv2d(images, weight, bias, 2, 3).relu(), 3, 2, 1)
    torch.testing.assert_close(run(images, weight, bias).float(), wanted, rtol=rounding, atol=1e-4)


@pytest.mark.parametrize(
    "name, width, autocast, threads, norms_run",
    [
        ("resnet18", 48, True, 1, 0),
        ("resnet18", 40, True, 1, 1),
        ("resnet18", 48, False, 1, 1),
        ("resnet18", 64, False, 1, 0),
        ("resnet18", 64, False, 3, 1),  # more threads than images
        ("resnet10t", 48, False, 1, 3),  # its stem has three convolutions
    ],
)
def test_the_maps_and_the_state_stay_the_same(
    name, width, autocast, threads, norms_run, monkeypatch
):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    plain, short = plain_and_short(name)
    run = []
    for norm in short.modules():
        if isinstance(norm, nn.BatchNorm2d) and not norm.weight.requires_grad:
            norm.register_forward_hook(lambda *_: run.append(1))
    images = torch.rand(2, 3, 32, width)
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        maps = short(images)
    assert len(run) == norms_run
    for found, wanted in zip(maps, plain(images), strict=True):
        assert (found - wanted).norm() < (0.03 if autocast else 1e-5) * wanted.norm()
    torch.testing.assert_close(short.state_dict(), plain.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("channels", [1, 4])
def test_images_without_three_channels_are_refused(channels):
    _, short = plain_and_short("resnet18")
    with pytest.raises(RuntimeError, match="to have 3 channels"):
        short.body(torch.rand(2, channels, 32, 64))


def test_layers_that_are_thawed_later_learn():
    _, short = plain_and_short("resnet18")
    short.requires_grad_(True)
    with torch.autocast("cpu", torch.bfloat16):
        short(torch.rand(2, 3, 32, 32))[0].sum().backward()
    assert short.body.conv1.weight.grad.any() and short.body.layer1[0].bn1.bias.grad.any()
