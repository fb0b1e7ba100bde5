import pytest

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage.outputs import (
    CARD_MARK,
    PAGE_MARK,
    RESULT_MARK,
    checksum_mark,
    config_mark,
    is_replaceable,
    require_own_folder,
    require_same_keys,
    write_keeping_edits,
    write_output,
)

# The marks as version 0.1.0 wrote them.
RELEASED = [
    (
        config_mark("calibrate"),
        b"# From `simreal-gen calibrate`, which replaces it unless edited (ba7816bf8f01).\nabc",
    ),
    (
        CARD_MARK,
        b"abc<!-- simreal-gen card, format 1. Once edited, it is left alone. "
        b"ba7816bf8f01cfea -->\n",
    ),
    (checksum_mark("ba7816bf8f01"), b"abc"),
    (PAGE_MARK, b'<!doctype html>\n<meta name="generator" content="simreal-gen">'),
    (RESULT_MARK, b'{"format_version": 1, "generator": "simreal-gen"}'),
]


@pytest.mark.parametrize(("mark", "content"), RELEASED)
def test_an_output_is_recognised_by_its_own_mark_alone(tmp_path, mark, content):
    (path := tmp_path / "file").write_bytes(content)
    marks = [None, checksum_mark(None), config_mark("ablate"), *(one for one, _ in RELEASED)]
    assert [one for one in marks if is_replaceable(path, one)] == [mark]


@pytest.mark.parametrize(("mark", "content"), RELEASED[:3])
def test_an_edit_makes_a_file_the_users(tmp_path, mark, content):
    path = tmp_path / "new/file"
    write_output(path, b"abc", mark)
    assert path.read_bytes() == content
    for edited in (content + b"#", b"#" + content, content.replace(b"abc", b"abd")):
        path.write_bytes(edited)
        with pytest.raises(SimrealError, match="or it was edited"):
            write_output(path, b"abc", mark)
        assert path.read_bytes() == edited


def test_a_folder_or_a_broken_link_is_not_replaced(tmp_path):
    (link := tmp_path / "link").symlink_to("nowhere")
    assert not is_replaceable(link, PAGE_MARK) and not is_replaceable(tmp_path, PAGE_MARK)


def test_edits_are_copied_only_if_they_would_be_lost(tmp_path):
    path, mark = tmp_path / "config.yaml", config_mark("run")
    write_keeping_edits(path, b"n: 1\n", mark)
    write_keeping_edits(path, b"n: 2\n", mark)
    path.write_bytes(path.read_bytes().replace(b"n: 2", b"n: 3"))
    write_keeping_edits(path, b"n: 3\n", mark)
    for edited in (b"first", b"second"):
        path.write_bytes(edited)
        write_keeping_edits(path, b"n: 3\n", mark)
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {
        "config.yaml": mark.add(b"n: 3\n"),
        "config.edited-1.yaml": b"first",
        "config.edited-2.yaml": b"second",
    }


def test_a_folder_must_be_empty_or_hold_the_record(tmp_path):
    for name in ("log", ".run.lock", ".DS_Store"):
        (tmp_path / name).touch()
    assert not require_own_folder(tmp_path, "record", "log")
    with pytest.raises(SimrealError, match=r"other files \(.*log\)\. "):
        require_own_folder(tmp_path, None)
    (tmp_path / "notes").touch()
    with pytest.raises(SimrealError, match=r"other files \(notes\) and no record"):
        require_own_folder(tmp_path, "record", "log")
    (tmp_path / "record").touch()
    assert require_own_folder(tmp_path, "record", "log")


def test_only_the_first_differences_are_shown(tmp_path):
    there = {f"key{n}": n for n in range(15)}
    with pytest.raises(SimrealError, match=r"key11: 11 there, None now\n  and 3 more\nFix\.$"):
        require_same_keys(tmp_path, "a set", there, {"unset": None}, "Fix.")
