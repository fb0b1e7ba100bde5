"""The YAML files that `calibrate` and the studies write. A checksum shows if one was edited."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.records import parse_record
from simreal_gen.core.storage.outputs import config_mark, write_output
from simreal_gen.core.text import read_yaml
from simreal_gen.datasets.manifest import TunedPhoto

FORMAT_VERSION = 1


class FrameList(BaseModel):
    """The file that `run tuned_on=` names."""

    format_version: int = FORMAT_VERSION
    frames: tuple[TunedPhoto, ...]


def read_frame_list(path: str | None) -> tuple[TunedPhoto, ...]:
    if not path:
        return ()
    if not os.path.isfile(path):
        raise SimrealError(f"tuned_on={path}: no such file. Name the one that `calibrate` wrote.")
    content = read_yaml(Path(path))
    if not isinstance(content, dict) or not content.keys() >= FrameList.model_fields.keys():
        raise SimrealError(f"tuned_on={path} lists no frames. Name a .frames.yaml of `calibrate`.")
    kind, remedy = "a list of frames", "calibrate again"
    return parse_record(
        FrameList, content, Path(path), FORMAT_VERSION, kind=kind, remedy=remedy
    ).frames


def write_yaml(
    path: Path,
    content: Mapping[str, Any],
    comments: tuple[str, ...] = (),
    command: str = "calibrate",
) -> None:
    text = "".join(f"# {line}\n" for line in comments) + yaml.safe_dump(
        {"format_version": FORMAT_VERSION, **content}, sort_keys=False, width=200
    )
    write_output(path, text.encode(), config_mark(command))
