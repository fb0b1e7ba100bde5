import pytest

from simreal_gen import SimrealError
from simreal_gen.training.devices import choose_device


def test_several_ranks_may_not_share_one_named_gpu(monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    with pytest.raises(SimrealError, match="every rank on one GPU"):
        choose_device("cuda:1")
