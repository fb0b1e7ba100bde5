"""The output folder of a run, local or in a store: its manifest, and resuming and repairing it."""

import contextvars
import logging
import shlex
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage import Location, StorePath, copy_file, list_folder
from simreal_gen.core.storage.client import short_retry_timeout
from simreal_gen.core.storage.files import sha256_of, writing
from simreal_gen.core.storage.outputs import (
    config_mark,
    keep_edited,
    require_own_folder,
    require_same_keys,
    write_keeping_edits,
)
from simreal_gen.datasets.shards.class_counts import CountedShard, warn_if_hidden, with_shard
from simreal_gen.datasets.shards.format import (
    CONFIG_NAME,
    LOG_NAME,
    MANIFEST_NAME,
    MODELS_NAME,
    shard_index,
)
from simreal_gen.datasets.shards.manifest import Manifest, ShardEntry, read_manifest, write_manifest
from simreal_gen.datasets.shards.verify import (
    file_fault,
    find_faults,
    forget_fault,
    model_faults,
    reported_faults,
    shard_fault,
    unlisted_shards,
)
from simreal_gen.engine.config import RunConfig, deciding_keys
from simreal_gen.engine.output.log import Claim, claim
from simreal_gen.engine.output.plan import Plan

log = logging.getLogger(__name__)

# A larger unfinished set is hashed only at its end, or each resume would wait for minutes.
HASH_AT_START_BYTES = 2 * 10**9
FETCH_AT_START_BYTES = 10**8
_MODEL_THREADS = 16
# The manifest of a huge set is written less often, to keep it to this share of the time.
MANIFEST_TIME_SHARE = 0.05
LONGEST_UNSAVED_S = 60


def require_same_config(config: RunConfig, earlier: Manifest) -> None:
    """Refuse to resume a set with other keys. This is quick, as it does not hash the assets."""
    _require_version(earlier, version("simreal-gen"))
    here = {key: value for key, value in deciding_keys(config).items() if key in earlier.config}
    there = {key: earlier.config[key] for key in here}
    require_same_keys(config.folder, "a set", there, here, _resume_hint(config.folder))


def require_same_recipe(path: Location, earlier: Manifest, wanted: Manifest, fix: str = "") -> None:
    """Refuse to resume a set that was made with another version, other keys or other assets."""
    _require_version(earlier, wanted.generator_version)
    if not fix and earlier.config == wanted.config and earlier.assets != wanted.assets:
        fix = "Restore the files that have changed, or choose another out="
    require_same_keys(path, "a set", earlier.recipe, wanted.recipe, fix or _resume_hint(path))


def _resume_hint(path: Location) -> str:
    return f"Choose another out=, or continue that set with {resume_keys(path)}"


def _require_version(earlier: Manifest, ours: str) -> None:
    if earlier.generator_version != ours:
        raise SimrealError(
            f"This set was made by simreal-gen {earlier.generator_version}, and {ours} makes other "
            "images from the same keys. The set can still be read, exported and trained on. For "
            f"more images, choose another out= and seed=, or install {earlier.generator_version}."
        )


def resume_keys(path: Location) -> str:
    """Return the shell arguments that resume a set, even one that has been moved."""
    return shlex.join([f"config={path / CONFIG_NAME}", f"out={path}"])


def existing_set(path: Location) -> Manifest | None:
    """Return the manifest of a started set in a folder, or None. Refuse a folder of other files."""
    if not require_own_folder(path, MANIFEST_NAME, LOG_NAME):
        return None
    manifest = read_manifest(path)
    is_started = manifest.shards or any(
        name == MODELS_NAME or name.startswith("shard-") for name in list_folder(path)
    )
    return manifest if is_started else None


@contextmanager
def open_folder(path: Location, wanted: Manifest) -> Iterator["RunFolder"]:
    """Lock a folder for the set that `wanted` describes. On exit, only complete files remain."""
    existing_set(path)
    with claim(path) as claimed:
        folder = RunFolder(path, wanted, claimed)
        try:
            yield folder
        except BaseException:
            with short_retry_timeout(), suppress(SimrealError):
                folder.close()
            raise
        folder.close()


class RunFolder:
    """A locked output folder, and the only writer of its manifest.

    A shard belongs to the set once the manifest lists it.
    """

    def __init__(self, path: Location, wanted: Manifest, claimed: Claim) -> None:
        self.path, self.log, self.lease = path, claimed.log, claimed.lease
        earlier = existing_set(path)
        if earlier:
            require_same_recipe(path, earlier, wanted)
        self._shards = {shard.index: shard for shard in earlier.shards} if earlier else {}
        self._sizes = list_folder(path)
        n = max(wanted.n, self._end_of(earlier) if earlier else 0)
        self._header = wanted.model_copy(update={"n": n})
        self._counts, self._models = (earlier or wanted).class_counts, (earlier or wanted).models
        self._unsaved, self._next_save_at = False, 0.0
        self._damaged: list[ShardEntry] = []
        self._unhashed: set[ShardEntry] = set()
        self._staged_models: Path | None = None
        self._bad_models: dict[str, str] = {}
        for name, is_planned in unlisted_shards(self._sizes, self.manifest).items():
            if not is_planned:
                raise SimrealError(f"{path / name} is no shard of this set. Move it away.")

    def _end_of(self, earlier: Manifest) -> int:
        """Return the end of the last existing shard, listed or not. A smaller `n` keeps it."""
        size = earlier.shard_size
        ends = [shard.index * size + shard.count for shard in earlier.shards]
        for name, is_planned in unlisted_shards(self._sizes, earlier).items():
            if is_planned:
                ends.append(min((shard_index(name) + 1) * size, earlier.n))
        return max(ends, default=0)

    @property
    def manifest(self) -> Manifest:
        shards = tuple(shard for _, shard in sorted(self._shards.items()))
        so_far = {"shards": shards, "class_counts": self._counts, "models": self._models}
        return self._header.model_copy(update=so_far)

    def plan(self) -> Plan:
        """Check the existing shards, and plan the missing and the damaged ones.

        A large unfinished set is hashed only at the end: see `unverified_shards`.
        """
        manifest, reported = self.manifest, reported_faults()
        if manifest.shards:
            log.info(f"{self.path} holds {manifest.count:,} images. Checking them.")
        limit = FETCH_AT_START_BYTES if isinstance(self.path, StorePath) else HASH_AT_START_BYTES
        hashes = manifest.complete or sum(shard.size_bytes for shard in manifest.shards) <= limit
        unverified = [
            shard
            for shard in manifest.shards
            if hashes or shard.sha256 in reported or self._sizes.get(shard.name) != shard.size_bytes
        ]
        self._unhashed = set(manifest.shards) - set(unverified)
        self._bad_models = model_faults(self.path, manifest)
        for name in self._bad_models.keys() & self._models.keys() if manifest.shards else ():
            log.info(f"{MODELS_NAME}/{name} will be made again: {self._bad_models[name]}.")
        return self._check(unverified)

    def unverified_shards(self) -> list[ShardEntry]:
        """Return the shards that `plan` did not hash, and any whose size has changed."""
        sizes = list_folder(self.path)
        return [
            shard
            for shard in self.manifest.shards
            if shard in self._unhashed or sizes.get(shard.name) != shard.size_bytes
        ]

    def plan_repairs(self, shards: list[ShardEntry]) -> Plan:
        """Check these shards, and plan to remake the damaged ones."""
        log.info(f"Checking {sum(shard.count for shard in shards):,} earlier images.")
        self.close()
        plan = self._check(shards)
        if plan.missing:
            self._save()
        return plan

    def _check(self, shards: list[ShardEntry]) -> Plan:
        manifest, reported = self.manifest, reported_faults()

        def check(shard: ShardEntry) -> str | None:
            if shard.sha256 in reported:
                return shard_fault(self.path, manifest, shard)
            return file_fault(self.path, shard)

        for shard, fault in find_faults(check, shards):
            log.info(f"{shard.name} will be made again: {fault}.")
            self._damaged.append(self._shards.pop(shard.index))
        return Plan.to_finish(self.manifest)

    def begin(self, config_yaml: str, write_models: Callable[[Path], object]) -> None:
        """Write all but the shards. The manifest is first, as it marks the folder as a set."""
        self._save()
        for shard in self._damaged:
            forget_fault(shard)
        write_keeping_edits(self.path / CONFIG_NAME, config_yaml.encode(), config_mark("run"))
        if self._bad_models:
            with writing(self.path):
                own = self.lease.draft(MODELS_NAME)
                is_remote = isinstance(own, StorePath)
                staged = Path(tempfile.mkdtemp(prefix="simreal-gen-") if is_remote else str(own))
            self._staged_models = staged
            with writing(staged.parent):
                write_models(staged)
        if self._shards:
            self._publish_models()

    def _publish_models(self) -> None:
        """Copy the staged meshes to `models/`.

        This waits for the first shard, so a run that made nothing leaves the folder free for
        another.
        """
        staged, models = self._staged_models, self.path / MODELS_NAME
        if staged is None:
            return
        with writing(models):
            self.lease.confirm()
            models.mkdir(exist_ok=True)
            present = list_folder(models)
            files = [
                f for f in staged.glob("*") if f.name in self._bad_models or f.name not in present
            ]
            for name in (f.name for f in files if f.suffix == ".json" and present.get(f.name)):
                keep_edited(self.path / name, (models / name).read_bytes())  # may be a user's edit
            # The hashes come first, so that the next run notices any file that is not copied.
            hashes = self._models | {file.name: sha256_of(file) for file in files}
            self._models = dict(sorted(hashes.items()))
        self._save()
        with ThreadPoolExecutor(_MODEL_THREADS) as threads:
            # Each in a copy of this context, which holds the lease.
            copies = [
                threads.submit(contextvars.copy_context().run, copy_file, file, models / file.name)
                for file in files
            ]
        for copy in copies:
            copy.result()
        self._remove_staged_models()

    def commit(self, shard: ShardEntry) -> None:
        """Give a delivered shard its final name, and add it to the manifest."""
        self._publish_models()
        if isinstance(path := self.path / shard.name, Path):  # In a store it has its name.
            # The folder is synced with the manifest. A sync per shard could stall the run.
            with writing(path):
                self.lease.publish(self.lease.holder.draft(shard.name), path)
        if isinstance(shard, CountedShard):
            if not self._shards:
                warn_if_hidden(shard.counts)
            if shard.count == self._header.shard_size:
                self._counts = with_shard(self._counts, shard)
            shard = shard.entry
        self._shards[shard.index] = shard
        self._unsaved = True
        self.save_if_due()

    def save_if_due(self) -> None:
        self.lease.raise_if_lost()
        if self._unsaved and time.monotonic() >= self._next_save_at:
            self._save()

    def _save(self) -> None:
        # The next save is due later the longer this one blocks the driver.
        start = time.monotonic()
        write_manifest(self.path, self.manifest)
        self._unsaved = False
        end = time.monotonic()
        self._next_save_at = end + min((end - start) / MANIFEST_TIME_SHARE, LONGEST_UNSAVED_S)

    def _remove_staged_models(self) -> None:
        if self._staged_models:
            shutil.rmtree(self._staged_models, ignore_errors=True)
            self._staged_models = None

    def close(self) -> None:
        # On a full disk, this makes room for the manifest.
        self._remove_staged_models()
        if self._unsaved:
            self._save()
