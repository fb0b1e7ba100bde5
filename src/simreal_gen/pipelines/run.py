"""`run`: from CAD files to a folder of shards."""

import time
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simreal_gen.assets.library import AssetIndex, AssetLibrary, prepare_assets
from simreal_gen.assets.models_export import write_models
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.machine import usable_cores, usable_memory_bytes
from simreal_gen.datasets.manifest import ClassEntry, Manifest
from simreal_gen.pipelines.run_config import RunConfig, config_yaml, deciding_keys, load_run_config
from simreal_gen.pipelines.run_folder import RunFolder, earlier_set, open_folder, require_same
from simreal_gen.pipelines.run_kernels import compile_kernels
from simreal_gen.pipelines.run_plan import MAX_JOB_VIEWS, Plan
from simreal_gen.pipelines.run_progress import Progress, counted, format_duration, format_size
from simreal_gen.pipelines.run_schedule import Pool, Scheduler, jobs_under_way
from simreal_gen.pipelines.run_signals import Interrupted, StopRequest, stop_request
from simreal_gen.randomizers.compose import SceneDrawer

if TYPE_CHECKING:
    from simreal_gen.pipelines.ray_pool import RayPool

WORKER_MEMORY_BYTES = 1.5e9
SAMPLE_BYTES = 1e6  # generous for 640 x 480; what overflows the object store spills to disk
SMALLEST_STORE_BYTES = 1e8
# A back end in its own process retries a view that times out, which the worker must outlast.
EXTERNAL_DEADLINE_FACTOR = 4


@dataclass(frozen=True)
class RunResult:
    """The set as it stands, and how this call went."""

    out: Path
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
    progress = Progress()
    config = load_run_config(keys)
    if earlier := earlier_set(config.folder):
        # Before any slow step. The full comparison has to wait for the assets' hashes.
        here = {key: value for key, value in deciding_keys(config).items() if key in earlier.config}
        require_same(config.folder, {key: earlier.config[key] for key in here}, here)
    with stop_request() as stop, ExitStack() as stack:
        with stop.at_once():
            if config.backend != "trace":
                # A back end that is not installed is refused before anything is written.
                compile_kernels(config, progress.say)
            assets = prepare_assets(config, progress.say)
            library = AssetLibrary(assets)
            drawer = SceneDrawer(config, library)
        folder = stack.enter_context(open_folder(config.folder, _describe(config, assets, drawer)))
        progress.log_to(folder.log)
        try:
            with stop.at_once():
                plan = folder.plan(progress.say)
                folder.begin(config_yaml(config), partial(write_models, library.parts))
            if plan.missing:
                pool = stack.enter_context(_open_workers(config, plan))
                with stop.at_once():
                    drawer.prepare(progress.say)
                    if config.backend == "trace":
                        compile_kernels(config, progress.say)
                pool.start(config, assets)
                _generate(config, plan, pool, folder, progress, stop)
        except SimrealError as error:
            progress.log(f"Stopped: {error}")
            raise
        finally:
            progress.close()
        # Before Ray stops, which is slow if a signal has reached its processes too.
        folder.close()
        _write_gallery(folder, progress)
        result = _result(folder, progress)
        progress.log(str(result).splitlines()[0])
    if stop.is_set():
        raise Interrupted(f"Stopped. {result}\nThe same command goes on.", stop.signal_number)
    return result


def _describe(config: RunConfig, assets: AssetIndex, drawer: SceneDrawer) -> Manifest:
    return Manifest(
        generator_version=version("simreal-gen"),
        n=config.n,
        views=config.views,
        shard_size=config.shard_size,
        outputs=config.outputs,
        classes=tuple(ClassEntry(id=i, name=name) for i, name in sorted(assets.classes.items())),
        assets=dict(sorted({**assets.hashes, **drawer.hashes}.items())),
        config=deciding_keys(config),
    )


def _open_workers(config: RunConfig, plan: Plan) -> "AbstractContextManager[RayPool]":
    from simreal_gen.pipelines.ray_pool import open_pool
    from simreal_gen.pipelines.run_worker import Worker

    workers = min(config.workers or default_workers(), plan.missing)
    needs_gpu = config.backend == "replicator"
    return open_pool(Worker, workers, _store_bytes(config, workers), needs_gpu)


def _generate(
    config: RunConfig,
    plan: Plan,
    pool: Pool,
    folder: RunFolder,
    progress: Progress,
    stop: StopRequest,
) -> None:
    progress.begin(plan.n, plan.missing, pool.size, folder.path)
    factor = 1 if config.backend == "trace" else EXTERNAL_DEADLINE_FACTOR
    deadline_s = factor * config.render.timeout_s
    path = folder.path.absolute()
    Scheduler(plan, pool, path, folder.commit, progress, deadline_s).run(stop.is_set)


def default_workers() -> int:
    """One a core, unless memory holds fewer."""
    return max(1, min(usable_cores(), int(usable_memory_bytes() / WORKER_MEMORY_BYTES)))


def _store_bytes(config: RunConfig, workers: int) -> int:
    """Room for the jobs under way. Ray's own default is 30 % of the memory."""
    needed = jobs_under_way(workers) * min(config.views, MAX_JOB_VIEWS) * SAMPLE_BYTES
    return int(max(SMALLEST_STORE_BYTES, min(needed, usable_memory_bytes() / 10)))


def _write_gallery(folder: RunFolder, progress: Progress) -> None:
    from simreal_gen.reports.preview import write_preview

    if folder.manifest.shards:
        try:
            write_preview(folder.path, folder.path / "preview.html")
        except SimrealError as error:
            progress.say(f"Warning: the images are safe, but there is no new gallery. {error}")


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
