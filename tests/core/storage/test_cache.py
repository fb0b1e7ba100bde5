"""The cache's lock only spares work, so it may never hold a command up for good."""

import errno
import fcntl
import os
import threading

from simreal_gen.core.storage.cache import cache_lock
from simreal_gen.core.storage.files import try_lock


def test_the_lock_is_held_inside_and_free_afterwards(tmp_path):
    with cache_lock(path := tmp_path / "new" / "lock"), open(path, "rb") as rival:
        assert not try_lock(rival.fileno())
    with open(path, "rb") as rival:
        assert try_lock(rival.fileno())


def test_without_file_locks_a_holder_that_never_ends_keeps_nobody_out(tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    def rival():
        with cache_lock(tmp_path / "lock"):
            entered.set()

    monkeypatch.setattr(fcntl, "flock", flock)
    entered = threading.Event()
    with cache_lock(tmp_path / "lock"):
        threading.Thread(target=rival, daemon=True).start()
        assert entered.wait(20)
