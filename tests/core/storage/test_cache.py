"""The LRU, and the cache's lock, which only spares work and so may never block for good."""

import errno
import fcntl
import os
import pickle
import threading
import weakref

import numpy as np

from simreal_gen.core.storage.cache import ByteLru, cache_lock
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


class Owner:
    pass


def block():
    return np.zeros(10, np.uint8)


def test_the_least_recently_used_value_goes_first():
    held = ByteLru(20)
    first, second = held.get("first", block), held.get("second", block)
    held.get("first", block)
    held.get("third", block)
    assert held.get("first", block) is first
    assert held.get("second", block) is not second


def test_the_newest_value_stays_though_it_passes_the_limit_also_in_a_spawned_process():
    held = pickle.loads(pickle.dumps(ByteLru(5)))
    assert held.get("large", block) is held.get("large", block)


def test_a_value_goes_with_its_owner_and_leaves_its_room_to_others():
    held, owner = ByteLru(20), Owner()
    oldest = held.get("oldest", block)
    owned = weakref.ref(held.get("owned", block, owner))
    assert held.get("owned", block) is owned()
    del owner
    held.get("new", block)
    assert owned() is None
    assert held.get("oldest", block) is oldest


def test_an_owner_may_go_while_another_value_pushes_its_own_out():
    held, owners = ByteLru(10), [Owner()]
    held.get("owned", block, owners[0])
    new = held.get("new", lambda: owners.clear() or block())
    assert held.get("new", block) is new


def test_nothing_piles_up_on_owners_whose_values_are_made_again_and_again():
    held, owners = ByteLru(10), {"a": Owner(), "b": Owner()}
    for key in "ab" * 20:
        held.get(key, block, owners[key])
    assert [weakref.getweakrefcount(owner) for owner in owners.values()] == [0, 1]
