import os
import signal
import subprocess
import sys
from threading import Event, Thread

import cv2
import psutil
import pytest

from simreal_gen.datasets.loading.workers import map_in_workers
from tests.generators.external.support import is_running, wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs sigtimedwait")


def own_pid(_):
    return os.getpid()


def test_a_sigterm_from_outside_leaves_the_owner_time_to_finish(monkeypatch):
    # As a library's own thread would, which could take the signal.
    monkeypatch.setattr(
        cv2, "setNumThreads", lambda _: Thread(target=Event().wait, daemon=True).start()
    )
    results = map_in_workers(own_pid, range(50), workers=1)
    worker = next(results)
    subprocess.run(["sh", "-c", f"kill -TERM {worker}"], check=True)
    assert list(results) == [worker] * 49
    assert signal.SIGTERM not in signal.pthread_sigmask(signal.SIG_BLOCK, ())


def test_the_owner_can_end_a_worker():
    results = map_in_workers(own_pid, range(50), workers=1)
    worker = psutil.Process(next(results))
    worker.terminate()
    assert wait_for(lambda: not is_running(worker), 30)


@pytest.mark.slow
def test_a_worker_with_a_full_pipe_ends_when_its_owner_is_killed():
    code = (
        "from simreal_gen.datasets.loading.workers import map_in_workers;"
        "results = map_in_workers(bytes, [10**6] * 50, workers=1);"
        "next(results); print('reading', flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as owner:
        try:
            assert owner.stdout.readline() == b"reading\n"
            family = psutil.Process(owner.pid).children(recursive=True)
        finally:
            owner.kill()
    ended = wait_for(lambda: not any(map(is_running, family)), 15)
    for process in filter(is_running, family):
        process.kill()
    assert family and ended
