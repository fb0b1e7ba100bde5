import copy

import pytest
import torch
from torch import nn

from simreal_gen.training.cpu_kernels.strided import use_strided_gradients


@pytest.fixture(autouse=True)
def on_any_cpu(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    torch.manual_seed(0)


def fast_and_exact(*keys):
    fast = nn.Conv2d(*keys, bias=False)
    exact = copy.deepcopy(fast).double()
    use_strided_gradients(fast)
    assert type(fast) is not nn.Conv2d
    return fast, exact


def results(layer, images, of_images=True):
    images = images.clone().requires_grad_(of_images)
    output = layer(images)
    output.sin().sum().backward()
    return output, *(each.grad for each in (images, *layer.parameters()) if each.requires_grad)


def assert_same(found, expected):
    for own, wanted in zip(found, expected, strict=True):
        assert (own - wanted).abs().max() < 1e-5 * wanted.abs().max()


@pytest.mark.parametrize("threads, outputs, size", [(1, 48, (23, 30)), (3, 272, (4, 5))])
@pytest.mark.parametrize("window", [(3, 2, 1), (1, 2, 0), (2, 2, 0), (4, 4, 0), (5, 3, 2)])
def test_gradients_are_those_of_a_plain_convolution(window, threads, outputs, size, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    fast, exact = fast_and_exact(32, outputs, *window)
    images = torch.randn(5, 32, *size)
    assert_same(results(fast, images), results(exact, images.double()))


def test_a_layer_after_frozen_ones_learns():
    fast, exact = fast_and_exact(16, 32, 3, 2, 1)
    images = torch.randn(2, 16, 9, 8)
    assert_same(results(fast, images, False), results(exact, images.double(), False))


def test_a_batch_without_boxes_gives_a_gradient_of_zero():
    fast, _ = fast_and_exact(16, 32, 3, 2, 1)
    assert not results(fast, torch.randn(0, 16, 8, 8))[-1].any()


@pytest.mark.parametrize(
    "keys",
    [
        {"stride": 1},
        {"stride": (2, 1)},
        {"kernel_size": (1, 3)},
        {"dilation": 2},
        {"groups": 2},
        {"in_channels": 3},
        {"bias": True},
        {"padding": "valid"},
        {"padding_mode": "reflect"},
    ],
)
def test_other_convolutions_are_left_alone(keys):
    usual = {"in_channels": 32, "out_channels": 32, "kernel_size": 3, "stride": 2, "bias": False}
    layer = nn.Conv2d(**usual | keys)
    use_strided_gradients(layer)
    assert type(layer) is nn.Conv2d
