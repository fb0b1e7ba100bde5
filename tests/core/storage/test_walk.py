import os

import pytest

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage.outputs import CARD_MARK, is_export_or_model
from simreal_gen.core.storage.walk import MAX_DEPTH, walk


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def test_files_come_once_in_natural_order_without_os_junk(tmp_path):
    touch(tmp_path, "z/10.png", "z/9.png", "._a.png", ".git/a.png", "__MACOSX/a.png", "~$a.xlsx")
    (tmp_path / "alias").symlink_to(tmp_path / "z")
    (tmp_path / "z" / "loop").symlink_to(tmp_path)
    (tmp_path / "gone.png").symlink_to(tmp_path / "nowhere")
    os.mkfifo(tmp_path / "pipe.png")
    assert walk(tmp_path).files == [tmp_path / name for name in ("gone.png", "z/9.png", "z/10.png")]


def test_our_sets_exports_and_models_are_skipped_and_named(tmp_path):
    touch(tmp_path, "a.stl", "a.iges", *(f"{out}/models/1.ply" for out in ("bop", "net", "out")))
    (tmp_path / "bop" / "README.md").write_bytes(CARD_MARK.add(b"# A set\n"))
    (tmp_path / "net" / "model.json").write_text('{"format_version": 1, "generator_version": ""}')
    (tmp_path / "out" / "manifest.json").write_text('{"generator_version": "0.1.0"}')
    assert walk(tmp_path).outputs == [tmp_path / "out"]
    found = walk(tmp_path, is_output=is_export_or_model)
    assert [file.name for file in found.files] == ["a.iges", "a.stl"]
    assert found.skipped(found.files[:1], "not read") == [
        "Skipped bop, net, out: written by simreal-gen.",
        "Skipped a.iges: not read.",
    ]


def test_a_folder_over_the_limits_is_refused(tmp_path):
    touch(tmp_path, "a", "b", "c")
    with pytest.raises(SimrealError, match="over 2 files"):
        walk(tmp_path, max_entries=2)
    touch(tmp_path, "d/" * (MAX_DEPTH + 1) + "a")
    with pytest.raises(SimrealError, match=f"over {MAX_DEPTH} folders deep"):
        walk(tmp_path)
