from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from simreal_gen.assets.store import cached_arrays, content_key, read_cached
from simreal_gen.core.errors import SimrealError


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SIMREAL_CACHE", str(tmp_path))


def test_rivals_make_an_entry_once():
    calls = []

    def make():
        calls.append(1)
        return {"a": np.arange(10**5)}

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: cached_arrays("k", "a/b: c", make), range(4)))
    assert len(calls) == 1
    assert all(result["a"][-1] == 10**5 - 1 for result in results)


@pytest.mark.parametrize("kept", [0, 10, 150])
def test_a_damaged_entry_is_made_again(tmp_path, kept):
    cached_arrays("k", "key", lambda: {"a": np.zeros(100)})
    (entry,) = tmp_path.rglob("*.npz")
    entry.write_bytes(entry.read_bytes()[:kept])
    assert cached_arrays("k", "key", lambda: {"a": np.ones(1)})["a"].tolist() == [1]


def test_an_entry_that_needs_unpickling_is_not_read(tmp_path):
    cached_arrays("k", "key", lambda: {"a": np.zeros(1)})
    np.savez(next(tmp_path.rglob("*.npz")), a=np.array([{}], object))
    assert cached_arrays("k", "key", lambda: {"a": np.ones(1)})["a"].tolist() == [1]


def test_an_unwritable_cache_names_the_fix(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("SIMREAL_CACHE", str(tmp_path / "file"))
    with pytest.raises(SimrealError, match="set SIMREAL_CACHE"):
        cached_arrays("k", "key", dict)
    assert cached_arrays("k", "key", lambda: {"a": 1}, required=False) == {"a": 1}


def test_keys_tell_shapes_and_boundaries_apart():
    assert content_key(np.zeros((2, 3))) != content_key(np.zeros((3, 2)))
    assert content_key("ab", "c") != content_key("a", "bc")


def test_no_damaged_byte_gives_other_arrays_or_a_crash(tmp_path):
    arrays = {"a": np.arange(1100.0), "b": np.arange(3)}
    cached_arrays("k", "key", lambda: arrays)
    (entry,) = tmp_path.rglob("*.npz")
    whole = entry.read_bytes()
    for at in [*range(200), *range(len(whole) - 400, len(whole))]:
        for flip in (1, 8, 128):
            entry.write_bytes(whole[:at] + bytes([whole[at] ^ flip]) + whole[at + 1 :])
            if (found := read_cached("k", "key")) is not None:
                np.testing.assert_equal(found, arrays, err_msg=f"byte {at}")


def test_an_entry_is_stored_though_its_lock_cannot_be_opened(tmp_path):
    cached_arrays("k", "key", lambda: {"a": np.zeros(1)})
    (entry,) = tmp_path.rglob("*.npz")
    entry.write_bytes(b"")
    entry.chmod(0o444)
    entry.with_suffix(".lock").unlink(missing_ok=True)
    entry.with_suffix(".lock").mkdir()  # Unlike a read-only file, it stops root too.
    cached_arrays("k", "key", lambda: {"a": np.ones(1)})
    assert read_cached("k", "key")["a"].tolist() == [1]
