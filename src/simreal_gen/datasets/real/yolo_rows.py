"""The columns of YOLO's label lines: a box or a polygon, then maybe keypoints and a confidence."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.text import head_of, read_text
from simreal_gen.datasets.real.fields import box, number, reading, whole

_LINE = "a class id from 0, then centre x, centre y, width and height (or a polygon) from 0 to 1"
_MOST = 0.8  # of the lines must fit a reading, which leaves room for careless labels
_FEW = 8  # lines


class Row(NamedTuple):
    file: Path
    line: int
    obj_id: int
    values: list[float]

    @property
    def place(self) -> str:
        return f"{self.file}, line {self.line}"


def has_rows(file: Path) -> bool:
    """Whether a text file has a line that starts as a label does, unlike a caption or a pose."""
    return bool(
        re.search(r"(?m)^\s*-?[0-9]+(\.0*)?([ \t,;]+[-+.0-9][^\s,;]*){4}", head_of(file, 4096))
    )


def read_rows(file: Path) -> list[Row]:
    rows = []
    for line, text in enumerate(read_text(file).splitlines(), 1):
        if words := text.split("#")[0].split():
            with reading(f"{file}, line {line}", _LINE):
                row = Row(file, line, whole(words[0]), [number(word) for word in words[1:]])
                if row.obj_id < 0 or len(row.values) < 4:
                    raise ValueError(f"{text.strip()!r:.60} is neither a box nor a polygon")
            rows.append(row)
    return rows


def outlines_only(rows: Sequence[Row], keypoint_values: int, notes: list[str]) -> list[Row]:
    """The rows of a whole set, each with only a box's four values or a polygon's corners."""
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


def _have_keypoints(rows: Sequence[Row], notes: list[str]) -> bool:
    """Whether lines that nothing describes are boxes with keypoints, and not polygons."""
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
    """Whether the rows fit boxes with keypoints inside, and whether they do not fit polygons.

    A polygon's second corner lies among its others. A box's size, read as a corner, does not.
    """
    centres, sizes = table[:, None, :2], table[:, None, 2:4]
    points = table[:, 4 : 4 + count * each].reshape(len(table), count, each)[..., :2]
    points = np.where((points <= 0).all(2, keepdims=True), centres, points)  # not labelled
    in_box = (np.abs(points - centres) <= 0.6 * sizes).all((1, 2))
    in_image = (np.abs(centres - 0.5) + sizes / 2 < 0.52).all((1, 2))
    apart = (np.abs(sizes - centres) > 0.6 * sizes).any((1, 2))
    if len(table) < _FEW:  # then chance must be ruled out in each row
        others = np.hstack([centres, points])
        gap = np.linalg.norm(others - sizes, axis=2).min(axis=1)
        apart &= gap > np.linalg.norm(np.ptp(others, axis=1), axis=1) * (1 if count > 1 else 10)
    return (in_box & in_image).mean() >= _MOST, apart.mean() >= 0.5
