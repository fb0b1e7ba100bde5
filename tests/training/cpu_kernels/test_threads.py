import threading

import numpy as np
import pytest
import torch

from simreal_gen.training.cpu_kernels import threads


@pytest.fixture(params=["openmp", "pool"], autouse=True)
def three_threads(request, monkeypatch):
    if request.param == "pool":
        monkeypatch.setattr(threads, "_openmp_parallel", lambda: None)
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


def test_shares_run_at_once_with_their_own_memory_and_return_in_order():
    together = threading.Barrier(3, timeout=60)

    def share(start, stop):
        own = threads.scratch("test", 4, np.int64)
        own[:] = start
        together.wait()
        return int(own[0]), stop

    assert threads.parallel_for(share, 10) == [(0, 3), (3, 6), (6, 10)]


@pytest.mark.parametrize("kind", [MemoryError, KeyboardInterrupt])
def test_an_error_in_a_share_reaches_the_caller(kind):
    def share(start, stop):
        if stop == 10:
            raise kind

    with pytest.raises(kind):
        threads.parallel_for(share, 10)
