"""A run's output folder, local or in a store: continued only by the same config and assets."""

import itertools
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.files import partial_path, publish, writing
from simreal_gen.core.storage import Location, StorePath, copy_file, list_folder, write_file
from simreal_gen.core.storage.client import briefly
from simreal_gen.core.walk import is_litter
from simreal_gen.datasets.class_counts import CountedShard, with_shard
from simreal_gen.datasets.format import (
    CONFIG_NAME,
    LEASE_NAME,
    LOG_NAME,
    MANIFEST_NAME,
    MODELS_NAME,
)
from simreal_gen.datasets.manifest import Manifest, ShardEntry, read_manifest, write_manifest
from simreal_gen.datasets.verify import (
    file_fault,
    find_faults,
    forget_fault,
    missing_models,
    reported_faults,
    shard_fault,
)
from simreal_gen.pipelines.generation.lock import Claim, claim
from simreal_gen.pipelines.generation.plan import Plan
from simreal_gen.pipelines.generation.recipe import has_users_edits, require_same_recipe

# Reading a larger unfinished set would hold up each resume for minutes.
ALWAYS_HASHED_BYTES = 2 * 10**9
ALWAYS_FETCHED_BYTES = 10**8
# The manifest of a huge set is written less often, to keep it to this share of the time.
MANIFEST_TIME_SHARE = 0.05
LONGEST_UNSAVED_S = 60


def earlier_set(path: Location) -> Manifest | None:
    """The set in a folder, if it holds any images. Refuses a place that is the user's."""
    with writing(Path(str(path))):
        if path.exists() and not path.is_dir():
            raise SimrealError(f"out={path} is a file. Name a new or empty folder.")
        manifest = read_manifest(path) if (path / MANIFEST_NAME).exists() else None
        if manifest and manifest.shards:
            return manifest  # without a listing, which is slow for a huge set
        ours = (LOG_NAME, LEASE_NAME, partial_path(Path(MANIFEST_NAME)).name)
        names = sorted(n for n in list_folder(path) if n not in ours and not is_litter(n))
    if manifest or MANIFEST_NAME in names:
        started = any(name == MODELS_NAME or name.startswith("shard-") for name in names)
        return read_manifest(path) if started else None
    if names:
        raise SimrealError(
            f"out={path} holds other files ({', '.join(names[:3])}) and no {MANIFEST_NAME}. "
            "Name a new or empty folder."
        )
    return None


@contextmanager
def open_folder(path: Location, wanted: Manifest) -> Iterator["RunFolder"]:
    """Lock a folder for the set that `wanted` describes. On leaving, only whole files remain."""
    earlier_set(path)
    with claim(path) as claimed:
        folder = RunFolder(path, wanted, claimed)
        try:
            yield folder
        except BaseException:
            with briefly(), suppress(SimrealError):
                folder.close()
            raise
        folder.close()


class RunFolder:
    """The only writer of the manifest. A shard belongs to the set once that lists it."""

    def __init__(self, path: Location, wanted: Manifest, claimed: Claim) -> None:
        self.path, self.log, self._require_claim = path, claimed.log, claimed.require
        earlier = earlier_set(path)
        if earlier:
            require_same_recipe(path, earlier, wanted)
        # What config.yaml was written for. A run that made no image may have had other keys.
        is_empty = not earlier and (path / MANIFEST_NAME).exists()
        self._configured = read_manifest(path) if is_empty else wanted
        self._shards = {shard.index: shard for shard in earlier.shards} if earlier else {}
        # A smaller `n` never removes images.
        ends = (index * wanted.shard_size + shard.count for index, shard in self._shards.items())
        n = max(wanted.n, max(ends, default=0))
        # Keys newer than the set stay unlisted: those who follow it know it by its recipe.
        self._header = wanted.model_copy(update={"n": n, "config": (earlier or wanted).config})
        self._counts = (earlier or wanted).class_counts
        self._unsaved, self._next_save_at = False, 0.0
        self._damaged: list[ShardEntry] = []
        self._staged_models: Path | None = None

    @property
    def manifest(self) -> Manifest:
        shards = tuple(shard for _, shard in sorted(self._shards.items()))
        return self._header.model_copy(update={"shards": shards, "class_counts": self._counts})

    def plan(self, report: Callable[[str], None]) -> Plan:
        """What is left to do, which includes the shards that are damaged."""
        manifest = self.manifest
        if manifest.shards:
            report(f"{self.path} holds {manifest.count:,} images. Checking them.")
        limit = ALWAYS_FETCHED_BYTES if isinstance(self.path, StorePath) else ALWAYS_HASHED_BYTES
        hashes = manifest.complete or sum(shard.size_bytes for shard in manifest.shards) <= limit
        sizes, reported = list_folder(self.path), reported_faults()
        doubtful = [
            shard
            for shard in manifest.shards
            if hashes or shard.sha256 in reported or sizes.get(shard.name) != shard.size_bytes
        ]

        def check(shard: ShardEntry) -> str | None:
            if shard.sha256 in reported:
                return shard_fault(self.path, manifest, shard)
            return file_fault(self.path, shard)

        for shard, fault in find_faults(check, doubtful):
            report(f"{shard.name} will be made again: {fault}.")
            self._damaged.append(self._shards.pop(shard.index))
        return Plan.to_finish(self.manifest)

    def begin(self, config_yaml: str, write_models: Callable[[Path], object]) -> None:
        """Write all but the shards. The manifest is first, as it marks the folder as ours."""
        self._remove_partial_files()
        self._save()
        for shard in self._damaged:
            forget_fault(shard)
        self._write_config(config_yaml)
        if missing_models(self.path, self._header):
            if isinstance(self.path, StorePath):
                self._staged_models = Path(tempfile.mkdtemp(prefix="simreal-gen-"))
            else:
                self._staged_models = partial_path(self.path / MODELS_NAME)
            with writing(self._staged_models.parent):
                write_models(self._staged_models)
        if self._shards:
            self._publish_models()

    def _write_config(self, text: str) -> None:
        path = self.path / CONFIG_NAME
        with suppress(OSError):
            stored = path.read_bytes()
            if has_users_edits(stored.decode(errors="replace"), text, self._configured):
                copies = (self.path / f"config.edited-{n}.yaml" for n in itertools.count(1))
                write_file(next(copy for copy in copies if not copy.exists()), stored)
        write_file(path, text.encode())

    def _publish_models(self) -> None:
        """Held back until there is a shard, so a run that made nothing leaves the folder free."""
        staged, models = self._staged_models, self.path / MODELS_NAME
        if staged is None:
            return
        if isinstance(models, Path) and not models.exists():
            with writing(models):
                publish(models)
        else:
            present = list_folder(models)
            # Textures first, as only the other files are missed.
            for file in sorted(staged.glob("*"), key=lambda file: file.suffix != ".png"):
                if file.name not in present:
                    copy_file(file, models / file.name)
        shutil.rmtree(staged, ignore_errors=True)
        self._staged_models = None

    def commit(self, shard: ShardEntry) -> None:
        self._require_claim()
        self._publish_models()
        if isinstance(path := self.path / shard.name, Path):  # In a store it has its name.
            # The folder is synced with the manifest. Once a shard, a busy disk would stall the run.
            with writing(path):
                partial_path(path).replace(path)
        if isinstance(shard, CountedShard):
            self.add_counts(shard)
            shard = shard.entry
        self._shards[shard.index] = shard
        self._unsaved = True
        self.save_if_due()

    def save_if_due(self) -> None:
        if self._unsaved and time.monotonic() >= self._next_save_at:
            self._save()

    def add_counts(self, shard: CountedShard) -> None:
        if shard.count == self._header.shard_size:
            self._counts, self._unsaved = with_shard(self._counts, shard), True

    def _save(self) -> None:
        self._require_claim()
        # What counts is the time taken from the driver, with that of syncing or uploading.
        start = time.monotonic()
        write_manifest(self.path, self.manifest)
        self._unsaved = False
        end = time.monotonic()
        self._next_save_at = end + min((end - start) / MANIFEST_TIME_SHARE, LONGEST_UNSAVED_S)

    def _remove_partial_files(self) -> None:
        if self._staged_models:
            shutil.rmtree(self._staged_models, ignore_errors=True)
            self._staged_models = None
        if isinstance(self.path, Path):
            shutil.rmtree(partial_path(self.path / MODELS_NAME), ignore_errors=True)
            for path in self.path.glob(partial_path(Path("shard-*.tar")).name):
                with suppress(OSError):
                    path.unlink()

    def close(self) -> None:
        # On a full disk, this makes the room that the manifest needs.
        self._remove_partial_files()
        if self._unsaved:
            self._save()
