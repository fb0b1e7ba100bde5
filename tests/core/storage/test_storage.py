import gc
import multiprocessing
import pickle
import sys
import threading
from pathlib import Path

import pytest

from benchmarks.s3_server import ACCESS_KEY, BUCKET, SECRET_KEY
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage import (
    StoreError,
    StorePath,
    client,
    copy_file,
    file_size,
    list_folder,
    local_copy,
    local_folder,
    locate,
    read_range,
    write_file,
)
from simreal_gen.core.storage.text import read_json
from tests.pipelines.runs import wait_for


@pytest.fixture(params=["local", "store"])
def folder(request, tmp_path, prefix):
    if request.param == "local":
        return tmp_path
    request.getfixturevalue("s3")
    return locate(f"s3://{BUCKET}/{prefix}")


def test_urls_become_store_paths_and_all_else_stays_a_path():
    assert locate("S3://sets//a b/c/") == StorePath("s3://sets/a b/c")
    assert pickle.loads(pickle.dumps(locate("s3://sets/a") / "b")).parent.name == "a"
    for text in ("out/a", "/a/b", "c:d", "a/b://c"):
        assert locate(text) == Path(text)
    assert locate("file:///a/b") == Path("/a/b")


@pytest.mark.parametrize(
    "text", ["s3://", "s3://sets/../a", "simplecache::s3://sets/a", Path("s3://sets/a")]
)
def test_a_malformed_url_is_refused(text):
    with pytest.raises(SimrealError, match="s3://bucket"):
        locate(text)


@pytest.mark.parametrize("url", ["s3://me:hush/hush@sets/a", "s3://sets/a?X-Amz-Signature=hush"])
def test_credentials_in_a_url_are_refused_and_not_repeated(url):
    with pytest.raises(SimrealError, match="in the environment") as caught:
        locate(url)
    assert "hush" not in str(caught.value)


def test_a_key_that_takes_no_url_says_so():
    with pytest.raises(SimrealError, match=r"out=s3://sets/a: .* local folder"):
        local_folder("out", "s3://sets/a")


def test_files_behave_alike_in_a_folder_and_in_a_store(folder, tmp_path_factory):
    source = tmp_path_factory.mktemp("source") / "file"
    source.write_bytes(b"0123456789")
    one, two = folder / "é [1]+%20.json", folder / "below" / "two"
    assert list_folder(folder / "below") == {} and not one.exists()
    write_file(one, b"old")
    write_file(one, '{"a": "é"}'.encode("utf-16"))
    two.parent.mkdir()
    copy_file(source, two)
    assert list_folder(folder) == {one.name: 22, "below": None}
    assert (one.is_file(), one.is_dir(), two.parent.is_dir()) == (True, False, True)
    assert list(folder.glob("*.json")) == [one] and read_json(one) == {"a": "é"}
    assert (read_range(two, 2, 3), read_range(two, 8, 99), file_size(two)) == (b"234", b"89", 10)
    with local_copy(two) as copy:
        assert copy.read_bytes() == b"0123456789"
    two.unlink()
    with pytest.raises(FileNotFoundError):
        two.read_bytes()


def test_a_missing_bucket_is_named(s3):
    with pytest.raises(StoreError, match="there is no bucket absent"):
        locate("s3://absent/set").exists()


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("AWS_SECRET_ACCESS_KEY", "a-wrong-secret", "access is denied"),
        ("AWS_ACCESS_KEY_ID", "a-wrong-key", "access is denied"),
        ("AWS_ACCESS_KEY_ID", None, "no usable credentials"),
    ],
)
def test_bad_credentials_are_explained_and_not_shown(s3, monkeypatch, name, value, cause):
    monkeypatch.setenv(name, value) if value else monkeypatch.delenv(name)
    before = len(s3.requests)
    with pytest.raises(StoreError, match=f"{cause}.*AWS_PROFILE") as caught:
        list_folder(locate(f"s3://{BUCKET}/set"))
    assert not any(word in str(caught.value) for word in (ACCESS_KEY, SECRET_KEY, "a-wrong"))
    assert len(s3.requests) - before <= 1


def test_a_drivers_error_is_cleared_of_credentials(monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "t0ken")
    told = client._redacted(OSError('bad t0ken at "http://me:hush@127.0.0.1/a?Signature=hush"'))
    assert told == 'bad *** at "http://127.0.0.1/a"'


def test_a_missing_driver_or_extra_is_named(monkeypatch):
    with pytest.raises(StoreError, match="no driver for s4://"):
        locate("s4://sets/a").exists()
    monkeypatch.setattr(sys.modules["fsspec.registry"], "registry", {})
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises(StoreError, match=r'`s3` extra.*pip install "\.\[s3\]"'):
        locate("s3://sets/a").exists()


def test_an_outage_is_sat_out(s3, prefix, caplog):
    path = locate(f"s3://{BUCKET}/{prefix}/file")
    path.write_bytes(b"before")
    with s3.outage():
        with client.short_retry_timeout(), pytest.raises(StoreError, match="did not answer"):
            path.read_bytes()
        refused = s3.refused
        writer = threading.Thread(target=path.write_bytes, args=(b"after",))
        writer.start()
        wait_for(lambda: s3.refused >= refused + 6)  # more tries than a brief wait has
    writer.join()
    assert s3.objects(prefix) == {"file": b"after"}
    gc.collect()
    assert "never retrieved" not in caplog.text


def test_a_forked_process_has_its_own_connection(s3, prefix):
    path = locate(f"s3://{BUCKET}/{prefix}/file")
    path.write_bytes(b"parent")
    child = multiprocessing.get_context("fork").Process(target=path.write_bytes, args=(b"child",))
    child.start()
    child.join()
    assert path.read_bytes() == b"child"
