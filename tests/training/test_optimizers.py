import pytest
import torch

from simreal_gen.training.optimizers import Muon, all_orthogonalized, orthogonalized


@pytest.mark.parametrize("shape", [(8, 30), (30, 8)])
def test_singular_vectors_stay_and_singular_values_become_alike(shape):
    torch.manual_seed(0)
    u, _, v = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    inner = u.T @ orthogonalized(u * torch.logspace(0, -2, 8) @ v) @ v.T
    assert inner.diag().min() > 0.65 and inner.diag().max() < 1.25
    assert (inner - inner.diag().diag()).abs().max() < 1e-3


@pytest.mark.parametrize("magnitude", [1e-4, 1e3])
def test_a_step_goes_downhill_by_a_share_of_the_norm_and_keeps_the_norm(magnitude):
    torch.manual_seed(0)
    weight = torch.randn(16, 8, 3, 3).contiguous(memory_format=torch.channels_last)
    before, weight.grad = weight.clone(), magnitude * torch.randn_like(weight)
    Muon([{"params": [weight], "lr": 0.03}]).step()
    assert weight.norm().item() == pytest.approx(before.norm().item())
    assert ((weight - before).norm() / before.norm()).item() == pytest.approx(0.03, rel=0.02)
    assert torch.cosine_similarity((before - weight).flatten(), weight.grad.flatten(), 0) > 0.9


@pytest.mark.parametrize("as_on_arm", [False, True])
def test_large_matrices_come_out_as_in_double_precision(as_on_arm, monkeypatch):
    if as_on_arm:  # ARM must do without the private operator.
        monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "SVE256")
        monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", None, raising=False)
    torch.manual_seed(0)
    matrix = torch.logspace(0, -2, 128)[:, None] * torch.randn(128, 300)
    assert (orthogonalized(matrix) - orthogonalized(matrix.double())).abs().max() < 1e-3


def test_matrices_taken_together_come_out_as_each_alone():
    torch.manual_seed(0)
    shapes = [(8, 30), (16, 16), (30, 8), (8, 12), (16, 40)]
    matrices = [10.0**place * torch.randn(shape) for place, shape in enumerate(shapes)]
    for together, matrix in zip(all_orthogonalized(matrices), matrices, strict=True):
        torch.testing.assert_close(together, orthogonalized(matrix), atol=1e-3, rtol=0)
