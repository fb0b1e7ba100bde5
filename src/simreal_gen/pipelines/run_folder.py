"""A run's output folder: one run at a time, continued only by the same config and assets."""

import fcntl
import os
import shlex
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.files import is_litter, partial_path, publish, write_atomically, writing
from simreal_gen.datasets.format import MANIFEST_NAME
from simreal_gen.datasets.manifest import Manifest, ShardEntry, read_manifest, write_manifest
from simreal_gen.datasets.verify import file_fault
from simreal_gen.pipelines.run_plan import Plan

LOG_NAME, CONFIG_NAME, MODELS_NAME = "run.log", "config.yaml", "models"
# Reading a larger unfinished set would hold up each resume for minutes.
ALWAYS_HASHED_BYTES = 2 * 10**9
# The manifest of a huge set is written less often, to keep it to this share of the time.
MANIFEST_TIME_SHARE = 0.05
_SHOWN_DIFFERENCES = 12


def earlier_set(path: Path) -> Manifest | None:
    """The set in a folder, if it holds any images. Refuses a place that is the user's."""
    with writing(path):
        if not path.exists():
            return None
        if not path.is_dir():
            raise SimrealError(f"out={path} is a file. Name a new or empty folder.")
        ours = (LOG_NAME, partial_path(path / MANIFEST_NAME).name)
        names = sorted(n for n in os.listdir(path) if n not in ours and not is_litter(n))
    if MANIFEST_NAME in names:
        manifest = read_manifest(path)
        started = any(name == MODELS_NAME or name.startswith("shard-") for name in names)
        return manifest if manifest.shards or started else None
    if names:
        raise SimrealError(
            f"out={path} holds other files ({', '.join(names[:3])}) and no {MANIFEST_NAME}. "
            "Name a new or empty folder."
        )
    return None


def require_same(path: Path, there: Mapping[str, Any], here: Mapping[str, Any]) -> None:
    """Refuse to mix samples of two recipes in one set."""
    keys = [key for key in {**there, **here} if there.get(key) != here.get(key)]
    if not keys:
        return
    lines = [
        f"  {key}: {there.get(key, '(none)')} there, {here.get(key, '(none)')} now"
        for key in keys[:_SHOWN_DIFFERENCES]
    ]
    if len(keys) > len(lines):
        lines.append(f"  and {len(keys) - len(lines)} more")
    fix = f"Choose another out=, or continue that set with {keys_to_continue(path)}"
    raise SimrealError("\n".join([f"{path} holds a set that was made differently:", *lines, fix]))


def keys_to_continue(path: Path) -> str:
    """For a shell. The stored config names the folder as it was, and the set may have moved."""
    return shlex.join([f"config={path / CONFIG_NAME}", f"out={path}"])


def _recipe(manifest: Manifest) -> dict[str, Any]:
    return {
        "generator version": manifest.generator_version,
        **manifest.config,
        **{f"class {entry.id}": entry.name for entry in manifest.classes},
        **{f"content of {name}": digest[:16] for name, digest in manifest.assets.items()},
    }


@contextmanager
def open_folder(path: Path, wanted: Manifest) -> Iterator["RunFolder"]:
    """Lock a folder for the set that `wanted` describes. On leaving, only whole files remain."""
    earlier_set(path)
    with writing(path):
        path.mkdir(parents=True, exist_ok=True)
        log = open(path / LOG_NAME, "ab", buffering=0)  # noqa: SIM115
    with log:
        _lock(log, path)
        folder = RunFolder(path, wanted, log)
        try:
            yield folder
        except BaseException:
            with suppress(SimrealError):
                folder.close()
            raise
        folder.close()


def _lock(log: BinaryIO, path: Path) -> None:
    """The kernel drops this lock when the process ends, however it ends."""
    try:
        fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise SimrealError(
            f"{path} is in use by another run. Wait for it, or choose another out=."
        ) from None
    except OSError:
        pass  # A file system without locks.


class RunFolder:
    """The only writer of the manifest, and the only one to give a shard its name."""

    def __init__(self, path: Path, wanted: Manifest, log: BinaryIO) -> None:
        self.path, self.log = path, log
        earlier = earlier_set(path)
        if earlier:
            require_same(path, _recipe(earlier), _recipe(wanted))
        self._shards = {shard.index: shard for shard in earlier.shards} if earlier else {}
        # A smaller `n` never removes images.
        ends = (index * wanted.shard_size + shard.count for index, shard in self._shards.items())
        self._header = wanted.model_copy(update={"n": max(wanted.n, max(ends, default=0))})
        self._unsaved, self._next_save_at = False, 0.0
        self._models_staged = False

    @property
    def manifest(self) -> Manifest:
        shards = tuple(shard for _, shard in sorted(self._shards.items()))
        return self._header.model_copy(update={"shards": shards})

    def plan(self, report: Callable[[str], None]) -> Plan:
        """What is left to do, which includes the shards that are damaged."""
        manifest = self.manifest
        size_bytes = sum(shard.size_bytes for shard in manifest.shards)
        hashes = manifest.complete or size_bytes <= ALWAYS_HASHED_BYTES
        if manifest.shards:
            report(f"{self.path} holds {manifest.count:,} images. Checking them.")
        for shard in manifest.shards:
            if fault := file_fault(self.path, shard, hashes):
                report(f"{shard.name} will be made again: {fault}.")
                del self._shards[shard.index]
        return Plan.to_finish(self.manifest)

    def begin(self, config_yaml: str, write_models: Callable[[Path], object]) -> None:
        """Write all but the shards. The manifest is first, as it marks the folder as ours."""
        self._remove_partial_files()
        self._save()
        with writing(self.path):
            write_atomically(self.path / CONFIG_NAME, config_yaml.encode())
            if not (self.path / MODELS_NAME).exists():
                write_models(partial_path(self.path / MODELS_NAME))
                self._models_staged = True
        if self._shards:
            self._publish_models()

    def _publish_models(self) -> None:
        """Held back until there is a shard, so a run that made nothing leaves the folder free."""
        if self._models_staged:
            with writing(self.path / MODELS_NAME):
                publish(self.path / MODELS_NAME)
            self._models_staged = False

    def commit(self, shard: ShardEntry) -> None:
        self._publish_models()
        with writing(self.path / shard.name):
            publish(self.path / shard.name)
        self._shards[shard.index] = shard
        self._unsaved = True
        if time.monotonic() >= self._next_save_at:
            self._save()

    def _save(self) -> None:
        start, cpu_start = time.monotonic(), time.thread_time()
        with writing(self.path / MANIFEST_NAME):
            write_manifest(self.path, self.manifest)
        self._unsaved = False
        self._next_save_at = start + (time.thread_time() - cpu_start) / MANIFEST_TIME_SHARE

    def _remove_partial_files(self) -> None:
        shutil.rmtree(partial_path(self.path / MODELS_NAME), ignore_errors=True)
        for path in self.path.glob(partial_path(Path("shard-*.tar")).name):
            with suppress(OSError):
                path.unlink()

    def close(self) -> None:
        # On a full disk, this makes the room that the manifest needs.
        self._remove_partial_files()
        if self._unsaved:
            self._save()
