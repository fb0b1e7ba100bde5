"""A study's `out` folder: the keys it was started with, its lock, and each step's time."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from simreal_gen.core.config.migrations import parse_record
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.log import captured
from simreal_gen.core.storage.files import writing
from simreal_gen.core.storage.outputs import require_own_folder, require_same_keys
from simreal_gen.core.storage.text import read_json
from simreal_gen.datasets.shards.format import LOG_NAME
from simreal_gen.engine.output.log import RunLog, claim
from simreal_gen.pipelines.results import FORMAT_VERSION, stamped, write_result

_STUDY_NAME = "study.json"


class _Record(BaseModel):
    command: str
    keys: dict[str, Any]
    seconds: dict[str, float] = {}  # by step, over all the calls that worked on it


class StudyFolder:
    """A locked study folder. While it is open, messages also go to its `run.log`."""

    def __init__(self, path: Path, record: _Record) -> None:
        self.path, self._record = path, record

    @contextmanager
    def timed(self, step: str) -> Iterator[None]:
        """Add the block's time to `seconds(step)`, even if it is interrupted."""
        start = time.monotonic()
        try:
            yield
        finally:
            self._record.seconds[step] = self.seconds(step) + time.monotonic() - start
            with suppress(SimrealError):
                self.save()

    def seconds(self, step: str) -> float:
        return self._record.seconds.get(step, 0.0)

    def save(self) -> None:
        self.write(_STUDY_NAME, self._record.model_dump())

    def write(self, name: str, content: dict[str, Any]) -> dict[str, Any]:
        """Write a JSON file atomically, and return its content with the version fields."""
        content = stamped(content)
        with writing(self.path / name):
            write_result(self.path / name, content)
        return content

    def read(self, name: str) -> dict[str, Any] | None:
        """Return the content of a JSON file from `write`, or None if there is none."""
        path = self.path / name
        if not path.is_file():
            return None
        content = read_json(path)
        if not isinstance(content, dict) or content.get("format_version") != FORMAT_VERSION:
            raise SimrealError(f"{path} is damaged, or from a newer simreal-gen. Remove it.")
        return content


@contextmanager
def open_study_folder(path: Path, command: str, keys: Mapping[str, Any]) -> Iterator[StudyFolder]:
    """Lock a new or empty folder, or one that holds a study with this command and these keys.

    Any key may change while the study has no output, and the keys of `train` until it has a model
    or a checkpoint.
    """
    wanted = _Record(command=command, keys=stamped({"keys": dict(keys)})["keys"])
    earlier_study(path, command)
    with claim(path) as claimed:
        earlier = earlier_study(path, command)
        if earlier and any(path.glob("[!.]*/*")):
            is_trained = any(path.rglob("*.safetensors"))
            new = {
                k: v for k, v in wanted.keys.items() if k.startswith("train.") and not is_trained
            }
            fix = "Use the earlier values to resume it, or choose another out=."
            require_same_keys(path, "a study", earlier.keys | new, wanted.keys, fix)
            wanted.seconds = earlier.seconds
        run_log = RunLog()
        run_log.write_to(claimed.log)
        folder = StudyFolder(path, wanted)
        folder.save()
        with captured(run_log, shown=True):
            yield folder


def earlier_study(path: Path, command: str) -> _Record | None:
    """Return the record of the folder's study, if any. Refuse a folder with other content."""
    if not require_own_folder(path, _STUDY_NAME, LOG_NAME):
        return None
    file = path / _STUDY_NAME
    record = parse_record(
        _Record, read_json(file), file, FORMAT_VERSION, kind="a study", remedy="change out="
    )
    if record.command != command:
        raise SimrealError(f"{path} holds a study of `{record.command}`. Choose another out=.")
    return record
