"""What a YOLO set says of itself: Ultralytics' `data.yaml`, or a list of class names."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.text import head_of, read_text, read_yaml
from simreal_gen.core.walk import children
from simreal_gen.datasets.real.fields import numbers, reading, whole
from simreal_gen.datasets.real.splits import TEST, TRAIN, VAL, split_rank

SPLIT_KEYS = {TEST: "test", VAL: "val", TRAIN: "train"}
_NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels", "labels.txt")
_MAX_CLASSES = 100_000


class Description(NamedTuple):
    file: Path | None
    classes: dict[int, str]  # a blank line in a list of names has an empty name
    keypoint_values: int  # how many follow each box; 0 if that is not stated

    def names(self, used: Collection[int]) -> dict[int, str]:
        """A blank line holds a place, unless a label has that id: then it is only spacing."""
        named = {obj_id: name for obj_id, name in self.classes.items() if name}
        is_spacing = any(self.classes.get(obj_id) == "" for obj_id in used)
        return dict(enumerate(named.values())) if is_spacing else named


def is_yaml(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


def find_data_yaml(folder: Path) -> Path | None:
    """Of several, the one with the usual name."""
    files = list(filter(_is_data_yaml, children(folder)))
    return min(files, key=lambda file: file.stem.lower() not in ("data", "dataset"), default=None)


def _is_data_yaml(file: Path) -> bool:
    """A network's YAML has `nc` too, and a training's has `val`."""
    text = head_of(file) if is_yaml(file) else ""
    keys = set(re.findall(r"""(?m)(?:^|[{,])[ \t]*["']?(\w+)["']?[ \t]*:""", text))
    return "names" in keys or bool(keys & {"nc", "kpt_shape"} and "backbone" not in keys)


def read_data_yaml(file: Path) -> dict[str, Any]:
    """As text, since YAML would read the part number 0123 as 83."""
    content = read_yaml(file, as_text=True)
    if not isinstance(content, dict):
        raise SimrealError(f"{file}: expected YOLO's keys, such as `val:` and `names:`.")
    # CVAT names the keys after its subsets, such as `Validation`.
    words = {key: value for key, value in content.items() if isinstance(key, str) and key.isalpha()}
    return {SPLIT_KEYS.get(split_rank(key), key): value for key, value in words.items()} | content


def describe(given: Path | None, folders: Iterable[Path]) -> Description:
    """From the given YAML file, or the first in `folders`. A nearer list has the names."""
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
        return Description(name_list, dict(enumerate(read_name_list(name_list))), count * each)
    return Description(file, _names(file, content) if file else {}, count * each)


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
