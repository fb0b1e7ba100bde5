import copy

import pytest
import torch
from torch import nn

from simreal_gen.training.cpu_kernels import threads as kernel_threads
from simreal_gen.training.cpu_kernels.winograd import use_winograd


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    torch.manual_seed(0)


def fast_and_plain(inputs, outputs, bias=True):
    fast = nn.Conv2d(inputs, outputs, 3, padding=1, bias=bias)
    plain = copy.deepcopy(fast)
    use_winograd(fast)
    assert type(fast) is not nn.Conv2d
    return fast, plain


def results(network, images, grad_output):
    images = images.clone().requires_grad_()
    output = network(images)
    output.backward(grad_output)
    return output, images.grad, *(parameter.grad for parameter in network.parameters())


def assert_same_results(fast, plain, size):
    images, grad_output = (
        torch.randn(5, fast.in_channels, *size),
        torch.randn(5, len(fast.weight), *size),
    )
    expected = results(plain.double(), images.double(), grad_output.double())
    for found, wanted in zip(results(fast, images, grad_output), expected, strict=True):
        assert (found - wanted).abs().max() < 3e-5 * wanted.abs().max()


@pytest.mark.parametrize("threads, bias", [(1, False), (3, True)])
@pytest.mark.parametrize("size", [(8, 8), (1, 1), (3, 14), (9, 5), (35, 42)])  # the last: 495 tiles
def test_output_and_gradients_are_those_of_a_plain_convolution(size, threads, bias, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    assert_same_results(*fast_and_plain(48, 80, bias), size)


def test_what_an_earlier_layer_left_in_the_working_memory_does_not_matter():
    fast, _ = fast_and_plain(64, 64)
    results(fast, torch.randn(5, 64, 24, 24), torch.randn(5, 64, 24, 24))
    for memory in kernel_threads._kept.values():
        memory[:] = 0xFF  # NaN
    assert_same_results(*fast_and_plain(48, 32), (7, 9))


@pytest.mark.parametrize("shape", [(0, 32, 8, 8), (32, 8, 8)])
def test_empty_and_unbatched_images_take_the_plain_way(shape):
    fast, plain = fast_and_plain(32, 48)
    images = torch.randn(shape)
    assert torch.equal(fast(images), plain(images))


def test_images_with_other_channels_are_refused():
    with pytest.raises(RuntimeError, match="32 channels"):
        fast_and_plain(32, 48)[0](torch.randn(1, 64, 8, 8))


@pytest.mark.parametrize(
    "keys",
    [{"stride": 2}, {"dilation": 2}, {"groups": 2}, {"in_channels": 16}, {"out_channels": 104}],
)
def test_other_convolutions_are_left_alone(keys):
    usual = {"in_channels": 128, "out_channels": 96, "kernel_size": 3, "padding": 1, "bias": False}
    layer = nn.Conv2d(**usual | keys)
    use_winograd(layer)
    assert type(layer) is nn.Conv2d
