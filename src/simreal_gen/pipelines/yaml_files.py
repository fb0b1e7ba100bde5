"""The YAML files that `calibrate` and the studies write. A checksum shows if one was edited."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.files import write_atomically, writing
from simreal_gen.core.records import parse_record
from simreal_gen.core.text import MAX_YAML_BYTES, read_yaml
from simreal_gen.datasets.manifest import TunedPhoto

FORMAT_VERSION = 1


class FrameList(BaseModel):
    """The file that `run tuned_on=` names."""

    format_version: int = FORMAT_VERSION
    frames: tuple[TunedPhoto, ...]


def read_frame_list(path: str) -> tuple[TunedPhoto, ...]:
    if not os.path.isfile(path):
        raise SimrealError(f"tuned_on={path}: no such file. Name the one that `calibrate` wrote.")
    content = read_yaml(Path(path))
    if not isinstance(content, dict) or not content.keys() >= FrameList.model_fields.keys():
        raise SimrealError(f"tuned_on={path} lists no frames. Name a .frames.yaml of `calibrate`.")
    kind, remedy = "a list of frames", "calibrate again"
    return parse_record(
        FrameList, content, Path(path), FORMAT_VERSION, kind=kind, remedy=remedy
    ).frames


def _first_line(body: bytes, command: str) -> bytes:
    checksum = hashlib.sha256(body).hexdigest()[:12]
    return f"# From `simreal-gen {command}`, which replaces it unless edited ({checksum}).".encode()


def require_unedited(path: Path, command: str = "calibrate") -> None:
    """Refuse a path that holds anything but what `write_yaml` left there, or an empty file."""
    if path.is_file() and path.stat().st_size <= MAX_YAML_BYTES:
        first, _, body = path.read_bytes().partition(b"\n")
        if first == _first_line(body, command) or not (first or body):
            return
    if os.path.lexists(path):
        raise SimrealError(
            f"{path} exists, and is not as `{command}` left it. Move it, or change out=."
        )


def write_yaml(
    path: Path,
    content: Mapping[str, Any],
    comments: tuple[str, ...] = (),
    command: str = "calibrate",
) -> None:
    text = "".join(f"# {line}\n" for line in comments) + yaml.safe_dump(
        {"format_version": FORMAT_VERSION, **content}, sort_keys=False, width=200
    )
    body = text.encode()
    with writing(path):
        require_unedited(path, command)
        write_atomically(path, _first_line(body, command) + b"\n" + body)
