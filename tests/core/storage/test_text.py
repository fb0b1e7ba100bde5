import pytest

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage.text import read_json, read_text, read_yaml


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_read_alike_in_any_usual_encoding(tmp_path, encoding, newline):
    path = tmp_path / "a.yaml"
    path.write_bytes(f"name: Gehäuse{newline}n: 3{newline}".encode(encoding))
    assert read_yaml(path) == {"name": "Gehäuse", "n": 3}


def test_as_text_keeps_what_yaml_would_turn_into_numbers_and_dates(tmp_path):
    (tmp_path / "a").write_text("a: &x {b: 010, c: no, d: 2024-01-02, e: null}\nf: {<<: *x}")
    typed = {"b": "010", "c": "no", "d": "2024-01-02", "e": None}
    assert read_yaml(tmp_path / "a", as_text=True) == {"a": typed, "f": typed}


def doubling_aliases(levels):
    lines = [f"k{i}: &k{i} [*k{i - 1}, *k{i - 1}]" for i in range(1, levels)]
    return "\n".join(["k0: &k0 [1, 2]", *lines])


BAD_YAML = {
    "line 2.*'a' appears twice": "a: 1\na: 2",
    "nested more than 32": "[" * 5000,
    "counting aliases": doubling_aliases(25),
    "inside its own anchor": "a: &a [*a]",
    "line 2.*spaces, not tabs": "a:\n\tb: 1",
    "python/name": "a: !!python/name:os.getcwd",
    "single document": "a: 1\n---\nb: 2",
    "month": "a: 2024-13-45",
    "over the limit of 4 MB": "#" * (4 * 2**20 + 1),
    "not a text file": "a\0b",
}


@pytest.mark.parametrize("cause", BAD_YAML)
def test_bad_yaml_is_refused_with_its_file_and_cause(tmp_path, cause):
    (tmp_path / "bad.yaml").write_text(BAD_YAML[cause])
    with pytest.raises(SimrealError, match=rf"bad\.yaml.*{cause}"):
        read_yaml(tmp_path / "bad.yaml")


@pytest.mark.parametrize(
    ("text", "cause"), [('{\n"a": }', "line 2"), ("[" * 10**5, "too deeply")], ids=["cut", "deep"]
)
def test_bad_json_is_refused_with_its_file_and_cause(tmp_path, text, cause):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(SimrealError, match=rf"bad\.json.*{cause}"):
        read_json(tmp_path / "bad.json")


def test_a_missing_file_and_a_folder_are_told_apart(tmp_path):
    with pytest.raises(SimrealError, match="no such file"):
        read_text(tmp_path / "none")
    with pytest.raises(SimrealError, match="is a folder"):
        read_text(tmp_path)
