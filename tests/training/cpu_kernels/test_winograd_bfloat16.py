import copy
import os
import subprocess
import sys

import pytest
import torch
from torch import nn

from simreal_gen.training.cpu_kernels import winograd_bfloat16
from simreal_gen.training.cpu_kernels.winograd import use_winograd


@pytest.fixture(autouse=True)
def on_any_cpu(monkeypatch):
    monkeypatch.setattr(winograd_bfloat16, "is_fast", lambda: True)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    torch.manual_seed(0)


def switched(layer):
    layer = copy.deepcopy(layer)
    use_winograd(layer, torch.bfloat16)
    return layer


def results(layer, images, grad_output, autocast=True):
    images = images.clone().requires_grad_()
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        output = layer(images)
    gradients = torch.autograd.grad(output, [images, *layer.parameters()], grad_output)
    return output.float(), *gradients


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("count, size", [(5, (8, 8)), (1, (3, 3)), (7, (17, 18)), (3, (3, 14))])
def test_output_and_gradients_are_near_those_of_float32(count, size, threads, monkeypatch):
    exact = nn.Conv2d(64, 96, 3, padding=1, bias=count > 3)
    layer = switched(exact)
    assert type(layer) is not nn.Conv2d
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    images, grad_output = torch.randn(count, 64, *size).relu(), torch.randn(count, 96, *size)
    expected = results(exact, images, grad_output, autocast=False)
    for found, wanted in zip(results(layer, images, grad_output), expected, strict=True):
        assert (found - wanted).norm() < 0.015 * wanted.norm()
        assert (found - wanted).abs().max() < 0.06 * wanted.abs().max()
        # Rounding towards zero would shrink it by 1 %.
        assert ((found * wanted).sum() / wanted.square().sum()).item() == pytest.approx(1, abs=2e-3)


def test_nothing_is_left_over_from_an_earlier_call():
    layer = switched(nn.Conv2d(32, 64, 3, padding=1))
    images, grad_output = torch.randn(3, 32, 9, 9), torch.randn(3, 64, 9, 9)
    first = results(layer, images, grad_output)
    poisoned = results(layer, torch.full((9, 32, 12, 12), torch.nan), torch.ones(9, 64, 12, 12))
    assert poisoned[0].isnan().all() and poisoned[2].isnan().all()
    assert all(map(torch.equal, first, results(layer, images, grad_output)))


@pytest.mark.parametrize(
    "shape, autocast", [((2, 32, 8, 8), False), ((2, 32, 1, 2), True), ((0, 32, 8, 8), True)]
)
def test_float32_tiny_maps_and_empty_batches_take_the_plain_way(shape, autocast):
    plain, images = nn.Conv2d(32, 32, 3, padding=1), torch.randn(shape)
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        assert torch.equal(switched(plain)(images), plain(images))


def test_the_wrong_number_of_channels_is_refused():
    with torch.autocast("cpu", torch.bfloat16), pytest.raises(RuntimeError, match="channels"):
        switched(nn.Conv2d(64, 32, 3, padding=1))(torch.zeros(1, 32, 8, 8))


def test_odd_channels_and_cpus_that_gain_nothing_are_left_alone(monkeypatch):
    assert type(switched(nn.Conv2d(48, 64, 3, padding=1))) is nn.Conv2d
    monkeypatch.setattr(winograd_bfloat16, "is_fast", lambda: False)
    assert type(switched(nn.Conv2d(64, 64, 3, padding=1))) is nn.Conv2d


_PRODUCTS = """
import numba, numpy as np
from numba.core.registry import cpu_target
from simreal_gen.core.kernels.simd.memory import load, store
from simreal_gen.training.cpu_kernels.bfloat16 import add_products, has_dot_products, paired

@numba.njit
def run(x):
    left, right = paired(load(x, 16), load(x, 32)), paired(load(x, 48), load(x, 64))
    store(x, 0, add_products(load(x, 0), left, right))

x = np.arange(-40, 40, dtype=np.float32)
a, b, c, d, e = x.reshape(5, 16).copy()
run(x)
assert not has_dot_products(cpu_target.target_context)
assert (x[:16] == a + b * d + c * e).all()
"""


def test_the_products_compile_without_the_instruction():
    generic = os.environ | {"NUMBA_CPU_NAME": "generic"}
    subprocess.run([sys.executable, "-c", _PRODUCTS], env=generic, check=True)
