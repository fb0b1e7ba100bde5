"""Parses YOLO's label lines, and the class names in `data.yaml` or a list.

A line has a class and a box or a polygon, then maybe keypoints and a confidence.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage.text import head_of, read_text, read_yaml
from simreal_gen.core.storage.walk import children
from simreal_gen.datasets.real.fields import box, number, numbers, reading, whole
from simreal_gen.datasets.real.splits import TEST, TRAIN, VAL, split_rank

_LINE = "a class id from 0, then centre x, centre y, width and height (or a polygon) from 0 to 1"
_MIN_FITTING = 0.8  # of the lines must fit a reading, which leaves room for careless labels
_FEW_LINES = 8
SPLIT_KEYS = {TEST: "test", VAL: "val", TRAIN: "train"}
_NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels", "labels.txt")
_MAX_CLASSES = 100_000
_LABEL_START = re.compile(r"(?m)^\s*-?[0-9]+(\.0*)?([ \t,;]+[-+.0-9][^\s,;]*){4}")


class YoloRow(NamedTuple):
    file: Path
    line: int
    obj_id: int
    values: list[float]

    @property
    def place(self) -> str:
        return f"{self.file}, line {self.line}"


def has_rows(file: Path) -> bool:
    """Return whether a text file has a line that starts like a label, unlike a caption."""
    return bool(_LABEL_START.search(head_of(file, 4096)))


def read_rows(file: Path) -> list[YoloRow]:
    rows = []
    for line, text in enumerate(read_text(file).splitlines(), 1):
        if words := text.split("#")[0].split():
            with reading(f"{file}, line {line}", _LINE):
                row = YoloRow(file, line, whole(words[0]), [number(word) for word in words[1:]])
                if row.obj_id < 0 or len(row.values) < 4:
                    raise ValueError(f"{text.strip()!r:.60} is neither a box nor a polygon")
            rows.append(row)
    return rows


def outlines_only(rows: Sequence[YoloRow], keypoint_values: int, notes: list[str]) -> list[YoloRow]:
    """Strip keypoints and confidences from a whole set's rows, leaving boxes and polygons."""
    has_keypoints = keypoint_values or _have_keypoints(rows, notes)
    result, scored = [], 0
    for row in rows:
        with reading(row.place, _LINE):
            values, extra = row.values, len(row.values) - 4
            if has_keypoints and extra > 1:
                if keypoint_values and extra - keypoint_values not in (0, 1):
                    raise ValueError(
                        f"{extra} values follow the box, but kpt_shape says {keypoint_values}"
                    )
                values = values[:4]
            elif extra % 2:
                *values, last = values
                scored += 1
                if not 0 <= last <= 1:
                    raise ValueError(
                        f"the last value, {last:g}, is no confidence. Remove a track id, write a "
                        "turned box as its corners, and state keypoints as kpt_shape in data.yaml"
                    )
            if max(values) >= 2 or min(values) < -1:
                others = ", a track id, or keypoints without a kpt_shape in data.yaml"
                raise ValueError(f"the values look like pixels{others if values[4:] else ''}")
            result.append(row._replace(values=values if values[4:] else box(values)))
    if scored:
        notes.append(f"{scored} labels end in a confidence. All count, however low it is.")
    return result


def _have_keypoints(rows: Sequence[YoloRow], notes: list[str]) -> bool:
    """Guess whether long lines are boxes with keypoints rather than polygons."""
    long = [row.values for row in rows if len(row.values) > 5]
    if not long:
        return False
    flags = [set(values[6::3]) if len(values) % 3 else {-1} for values in long]
    are_flags = set().union(*flags) <= {0, 1, 2}
    certain = are_flags and any(2 in each for each in flags)
    possible = False
    for each in (2, 3) if len(set(map(len, long))) == 1 else ():
        count, rest = divmod(len(long[0]) - 4, each)
        if count and rest < 2:
            fit, proof = _fit_keypoints(np.array(long), count, each)
            proof |= are_flags and len(long[0]) % 6 == 1  # or else each confidence is 0 or 1
            possible, certain = possible or fit, certain or (fit and proof)
    if certain:
        notes.append("Keypoints follow each box, by the look of the values. They are not used.")
    elif possible:
        notes.append("Lines are read as polygons. For keypoints, state kpt_shape in a data.yaml.")
    return certain


def _fit_keypoints(table: Array, count: int, each: int) -> tuple[bool, bool]:
    """Return whether the rows fit boxes with keypoints, and whether they rule out polygons.

    A polygon's second corner lies among its others. A box's size, read as a corner, does not.
    """
    centres, sizes = table[:, None, :2], table[:, None, 2:4]
    points = table[:, 4 : 4 + count * each].reshape(len(table), count, each)[..., :2]
    points = np.where((points <= 0).all(2, keepdims=True), centres, points)  # not labelled
    in_box = (np.abs(points - centres) <= 0.6 * sizes).all((1, 2))
    in_image = (np.abs(centres - 0.5) + sizes / 2 < 0.52).all((1, 2))
    apart = (np.abs(sizes - centres) > 0.6 * sizes).any((1, 2))
    if len(table) < _FEW_LINES:  # then chance must be ruled out in each row
        others = np.hstack([centres, points])
        gap = np.linalg.norm(others - sizes, axis=2).min(axis=1)
        apart &= gap > np.linalg.norm(np.ptp(others, axis=1), axis=1) * (1 if count > 1 else 10)
    return (in_box & in_image).mean() >= _MIN_FITTING, apart.mean() >= 0.5


class YoloMetadata(NamedTuple):
    """The classes and keypoints that a set's `data.yaml` or list of names states."""

    file: Path | None
    classes: dict[int, str]  # a blank line in a list of names has an empty name
    keypoint_values: int  # how many follow each box; 0 if that is not stated

    def names(self, used: Collection[int]) -> dict[int, str]:
        """Return the names by id. A blank line keeps its id, unless a label uses that id."""
        named = {obj_id: name for obj_id, name in self.classes.items() if name}
        is_spacing = any(self.classes.get(obj_id) == "" for obj_id in used)
        return dict(enumerate(named.values())) if is_spacing else named


def is_yaml(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


def find_data_yaml(folder: Path) -> Path | None:
    """Find a folder's data set YAML. Of several, prefer `data` or `dataset`."""
    files = list(filter(_is_data_yaml, children(folder)))
    return min(files, key=lambda file: file.stem.lower() not in ("data", "dataset"), default=None)


def _is_data_yaml(file: Path) -> bool:
    """Return whether a YAML file describes a data set, and not a network or a training."""
    text = head_of(file) if is_yaml(file) else ""
    keys = set(re.findall(r"""(?m)(?:^|[{,])[ \t]*["']?(\w+)["']?[ \t]*:""", text))
    return "names" in keys or bool(keys & {"nc", "kpt_shape"} and "backbone" not in keys)


def read_data_yaml(file: Path) -> dict[str, Any]:
    """Read a data set YAML with all values as text, or the part number 0123 would be 83."""
    content = read_yaml(file, as_text=True)
    if not isinstance(content, dict):
        raise SimrealError(f"{file}: expected YOLO's keys, such as `val:` and `names:`.")
    # CVAT names the keys after its subsets, such as `Validation`.
    words = {key: value for key, value in content.items() if isinstance(key, str) and key.isalpha()}
    return {SPLIT_KEYS.get(split_rank(key), key): value for key, value in words.items()} | content


def read_metadata(given: Path | None, folders: Iterable[Path]) -> YoloMetadata:
    """Read the `given` YAML file, or the first in `folders`. A nearer list of names wins."""
    file, name_list = given, None
    for folder in dict.fromkeys(folders):
        file = file or find_data_yaml(folder)
        content = read_data_yaml(file) if file else {}
        if content.get("names"):
            break
        name_list = name_list or find_name_list(folder)
    with reading(f"{file}, kpt_shape", "the number of keypoints, and 2 or 3 values for each"):
        count, each = map(whole, numbers(content.get("kpt_shape") or [0, 0], 2))
    if name_list:
        return YoloMetadata(name_list, dict(enumerate(read_name_list(name_list))), count * each)
    return YoloMetadata(file, _names(file, content) if file else {}, count * each)


def find_name_list(folder: Path) -> Path | None:
    files = {file.name.lower(): file for file in children(folder)}
    return next((files[name] for name in _NAME_LISTS if name in files), None)


def read_name_list(file: Path) -> list[str]:
    return [line.strip() for line in read_text(file).strip().splitlines()]


def _names(file: Path, content: dict[str, Any]) -> dict[int, str]:
    with reading(file, "names as a list, or as a mapping from id to name, and nc as their number"):
        count = whole(content.get("nc") or 0)
        names = content.get("names") or [None] * min(count, _MAX_CLASSES)
        if isinstance(names, str):
            raise ValueError(f"names is the text {names!r:.60}")
        if count and count != len(names):
            raise ValueError(f"nc is {count}, but there are {len(names)} names")
        pairs = enumerate(names) if isinstance(names, list) else names.items()
        return {whole(obj_id): str(name or obj_id) for obj_id, name in pairs}
