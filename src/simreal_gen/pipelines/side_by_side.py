"""Makes a few of the images that `run` would, in this process, and compares them with photos."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from simreal_gen.assets.library import AssetIndex
from simreal_gen.calibration.suggestions import Suggester, Suggestion
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.phrases import listing
from simreal_gen.core.storage import Location
from simreal_gen.datasets.real.image_set import ImageSet, open_image_set
from simreal_gen.datasets.shards.class_counts import count_instances, warn_if_hidden
from simreal_gen.datasets.shards.reader import Sample, unpack_samples
from simreal_gen.engine.backgrounds import prepare_run_assets
from simreal_gen.engine.config import RunConfig, load_run_config, recipe_keys, with_changes
from simreal_gen.engine.samples import SampleMaker
from simreal_gen.engine.workers.launch import check_backend
from simreal_gen.engine.workers.warm_up import announced_compiling
from simreal_gen.evaluation.classes import match_classes
from simreal_gen.reports.page import write_page
from simreal_gen.reports.tiles import Tile, image_tile, sample_tile

_SCENES = 4
_MEASURED_PHOTOS = 6


def write_side_by_side(
    keys: Mapping[str, Any], out: Location, real: str | None, camera: str | None, n: int | None
) -> tuple[dict[str, str], str]:
    """Write the page. Return the advised values by key, and the advice as text."""
    config = load_run_config({**keys, "n": 1})
    if camera and camera not in config.cameras:
        names = listing(config.cameras) if config.cameras else "none, as `cameras` is not set"
        raise SimrealError(f"real_camera={camera[:80]}: the rig's cameras are {names}.")
    photos = None if real is None else _open_photos(real, max(n or 0, _MEASURED_PHOTOS))
    check_backend(with_changes(config, {"ray.address": None}))
    assets = prepare_run_assets(config)
    with announced_compiling():
        samples = _make_samples(config, assets, n or _SCENES)
        warn_if_hidden(count_instances(samples))
        suggestions, shown = [], []
        if photos:
            firsts = [sample for sample in samples if not config.shots.at(sample.view).frame]
            ids = match_classes(assets.classes, photos.classes, photos.ids_are_indices).ids
            suggester = Suggester(photos, firsts, recipe_keys(config), ids, camera)
            camera, suggestions = suggester.camera, suggester.suggestions()
            shown = [image_tile(i, photos.classes, crops=True) for i in photos.spread(n or _SCENES)]
        sections: dict[str, list[Tile]] = {camera: []} if camera else {}
        for sample in samples:
            tile = sample_tile(sample, assets.classes, crops=True)
            sections.setdefault(config.shots.at(sample.view).camera, []).append(tile)
    advice = {key: value for row in suggestions for key, value in row.values.items()}
    write_page(
        out,
        "side_by_side.html",
        name=Path(str(keys.get("config") or keys["scene"])).stem,
        subtitle=f"scene={config.scene} · backend={config.backend} · seed={config.seed}",
        notes=photos.notes if photos else (),
        camera=camera,
        suggestions=suggestions,
        advice=advice,
        sections=sections,
        photos=shown,
    )
    return advice, _summary(suggestions)


def _open_photos(real: str, count: int) -> ImageSet:
    """Open a few photos, each to be decoded once."""
    photos = open_image_set(real, None, count).spread(count)
    return replace(photos, items=[replace(item, load=cache(item.load)) for item in photos])


def _make_samples(config: RunConfig, assets: AssetIndex, scenes: int) -> list[Sample]:
    """Make the first take of each scene, as light and materials vary by scene.

    Of a sequence only the first and the last frame are made.
    """
    shots = [config.shots.at(view) for view in range(config.shots.per_take)]
    views = [view for view, shot in enumerate(shots) if shot.frame in (0, config.frames - 1)]
    with closing(SampleMaker(config, assets, reuse=True)) as maker:
        records = [maker.make(scene, views)[1] for scene in range(scenes)]
    return list(unpack_samples(b"".join(records)))


def _summary(suggestions: Sequence[Suggestion]) -> str:
    """Word the advice as YAML, whose comments say what was measured."""
    lines = []
    for row in suggestions:
        if row.values or row.remark:
            measured = f"{row.title}: {row.photos} in the photos, {row.generated} generated."
            lines.append(f"# {measured} {row.remark}".rstrip())
            lines += (f"{key}: {value}" for key, value in row.values.items())
    if lines:
        lines.insert(
            0, "To come nearer to the photos, put these in your config, in place of the same keys:"
        )
    elif suggestions:
        lines.append("Nothing that was measured differs clearly from the photos.")
    return "".join(f"{line}\n" for line in lines)
