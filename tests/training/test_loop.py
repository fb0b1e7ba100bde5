import torch

from simreal_gen.training.devices import Runtime
from simreal_gen.training.loop import Trainer
from simreal_gen.training.models.backbone import Backbone
from simreal_gen.training.models.compact import Compact


def modules_of(network):
    return {type(layer).__module__.removeprefix("simreal_gen.") for layer in network.modules()}


def test_on_a_cpu_the_trained_network_gets_the_fast_layers_and_its_average_stays_plain(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    detector = Compact(Backbone("resnet18"), 2, masks=False, refine=False)
    plain = modules_of(detector)
    trainer = Trainer(detector, Runtime(torch.device("cpu"), torch.float32), 1, 1e-3, 0, muon=True)
    fast = {f"training.cpu_kernels.{name}" for name in ("frozen", "strided", "winograd_float32")}
    assert modules_of(trainer.detector) - plain == fast
    assert modules_of(trainer.average) == plain
