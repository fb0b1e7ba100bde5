"""The `run` command: generate a set of shards from CAD files."""

import logging
import time
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from simreal_gen.assets.library import AssetIndex, AssetLibrary
from simreal_gen.assets.parts.bop_models import write_models
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.log import captured
from simreal_gen.core.phrases import counted, format_duration, format_size
from simreal_gen.core.signals import Interrupted, stop_request
from simreal_gen.core.storage import Location, refuse_ray_working_dir
from simreal_gen.core.storage.files import sha256_of
from simreal_gen.datasets.shards.manifest import ClassEntry, Manifest
from simreal_gen.engine.backgrounds import background_fingerprints, prepare_run_assets
from simreal_gen.engine.config import (
    RunConfig,
    config_yaml,
    deciding_keys,
    load_run_config,
    paths_to_redact,
)
from simreal_gen.engine.output.card import write_set_card
from simreal_gen.engine.output.folder import (
    RunFolder,
    existing_set,
    open_folder,
    require_same_config,
)
from simreal_gen.engine.output.log import RunLog
from simreal_gen.engine.output.plan import Plan
from simreal_gen.engine.output.staging import open_staging
from simreal_gen.engine.workers.launch import check_backend, started_workers, view_timeout_s
from simreal_gen.engine.workers.progress import Progress
from simreal_gen.engine.workers.schedule import Scheduler
from simreal_gen.pipelines.results import read_frame_list
from simreal_gen.randomizers.compose import SceneDrawer

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunResult:
    """The size of the set after a run, and the run's time and memory."""

    out: Location
    images: int
    shards: int
    size_bytes: int
    redrawn_scenes: int
    seconds: float
    first_images_s: float | None  # None if there was nothing to make
    peak_worker_bytes: int

    def __str__(self) -> str:
        redrawn = f" Scenes drawn again: {self.redrawn_scenes:,}." if self.redrawn_scenes else ""
        gallery = f"\nGallery: {self.out / 'preview.html'}" if self.images else ""
        return (
            f"{self.out} holds {counted(self.images, 'image')} in {counted(self.shards, 'shard')} "
            f"({format_size(self.size_bytes)}), after {format_duration(self.seconds)}."
            f"{redrawn}{gallery}"
        )


def run(**keys: Any) -> RunResult:
    """Generate a set, or continue the one in `out`. `simreal-gen run --help` lists the keys.

    On Ctrl-C or SIGTERM, finished shards are kept and `KeyboardInterrupt` is raised.
    """
    progress, run_log = Progress(has_log=True), RunLog()
    config = load_run_config(keys)
    refuse_ray_working_dir(config.folder)
    if earlier := existing_set(config.folder):
        require_same_config(config, earlier)
    with captured(run_log, shown=True), stop_request() as stop, ExitStack() as stack:
        with stop.at_once():
            check_backend(config)
            assets = prepare_run_assets(config)
            library = AssetLibrary(assets)
            drawer = SceneDrawer(config, library)
        folder = stack.enter_context(
            open_folder(config.folder, describe_set(config, assets, drawer))
        )
        run_log.write_to(folder.log, () if config.keep_paths else paths_to_redact(config))
        workers = stack.enter_context(ExitStack())

        def make(plan: Plan) -> None:
            staging = workers.enter_context(open_staging(folder.lease))
            pool = workers.enter_context(
                started_workers(config, assets, drawer, plan.missing, staging, stop.at_once)
            )
            workers.callback(staging.stop)  # before Ray stops, since its threads use Ray
            progress.begin(plan.n, plan.missing, pool.size, folder.path)
            timeout_s = view_timeout_s(config)
            scheduler = Scheduler(plan, pool, staging, folder.commit, progress, timeout_s)
            scheduler.run(stop.is_set, folder.save_if_due)

        try:
            with stop.at_once():
                plan = folder.plan()
                folder.begin(config_yaml(config), partial(write_models, library.parts))
            if plan.missing:
                make(plan)
            if not stop.is_set() and (unverified := folder.unverified_shards()):
                progress.close()
                workers.close()  # A cluster need not wait while a huge set is read.
                with stop.at_once():
                    plan = folder.plan_repairs(unverified)
                if plan.missing:
                    make(plan)
        except SimrealError as error:
            log.debug(f"Stopped: {error}")
            raise
        finally:
            progress.close()
        # Before Ray stops, which is slow if a signal has reached its processes too.
        folder.close()
        write_set_card(folder, config)
        _write_gallery(folder)
        result = _result(folder, progress)
        log.debug(str(result).splitlines()[0])
    if stop.is_set():
        raise Interrupted(
            f"Stopped. {result}\nRun the same command again to resume.", stop.signal_number
        )
    return result


def describe_set(config: RunConfig, assets: AssetIndex, drawer: SceneDrawer) -> Manifest:
    """Return the manifest of a new set, which lists no shards yet."""
    photos = read_frame_list(config.tuned_on)
    hashes = {"tuned_on": sha256_of(Path(config.tuned_on))} if config.tuned_on else {}
    return Manifest(
        generator_version=version("simreal-gen"),
        n=config.n,
        views=config.images_per_scene,
        cameras=tuple(config.cameras),
        frames=config.frames,
        shard_size=config.shard_size,
        outputs=config.outputs,
        classes=tuple(ClassEntry(id=i, name=name) for i, name in sorted(assets.classes.items())),
        reserved_classes=tuple(ClassEntry(id=i, name=name) for i, name in assets.reserved.items()),
        assets=dict(sorted({**assets.hashes, **drawer.hashes, **hashes}.items())),
        config=deciding_keys(config),
        tuned_on=(*photos, *background_fingerprints(assets)),
    )


def _write_gallery(folder: RunFolder) -> None:
    from simreal_gen.reports.preview import write_preview

    if folder.manifest.shards:
        try:
            write_preview(folder.path, folder.path / "preview.html")
        except SimrealError as error:
            log.warning(f"the images are safe, but there is no new gallery. {error}")


def _result(folder: RunFolder, progress: Progress) -> RunResult:
    manifest = folder.manifest
    return RunResult(
        out=folder.path,
        images=manifest.count,
        shards=len(manifest.shards),
        size_bytes=sum(shard.size_bytes for shard in manifest.shards),
        redrawn_scenes=sum(shard.redrawn_scenes for shard in manifest.shards),
        seconds=time.monotonic() - progress.started_at,
        first_images_s=progress.first_images_s,
        peak_worker_bytes=progress.peak_worker_bytes,
    )
