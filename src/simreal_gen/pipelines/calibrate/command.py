"""`calibrate`: writes a config for `run` whose ranges are fitted to a real camera and cell."""

import json
import logging
import os
import re
import shlex
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Self

from pydantic import Field, field_validator, model_validator
from tqdm import tqdm

from simreal_gen.assets.store import content_key, file_hash
from simreal_gen.calibration.cell_textures import cut_textures, own_textures, write_textures
from simreal_gen.calibration.fit import Fit, at_strength, fit_all
from simreal_gen.calibration.image_statistics import SetStats
from simreal_gen.calibration.lens import MIN_VIEWS, Board
from simreal_gen.calibration.matching import ROUNDS, Match, Matcher
from simreal_gen.calibration.survey import (
    Finder,
    Frames,
    MeasurementCache,
    Survey,
    choose_frames,
    survey,
)
from simreal_gen.core.config.aliases import hide_paths
from simreal_gen.core.config.distributions import Constant, Distribution
from simreal_gen.core.config.load import (
    CONFIG_FORMAT_VERSION,
    Layer,
    Settings,
    flatten,
    given_layers,
)
from simreal_gen.core.config.section import Count, Section
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage import refuse_ray_working_dir
from simreal_gen.core.storage.files import writing
from simreal_gen.core.storage.outputs import PAGE_MARK, config_mark, require_replaceable
from simreal_gen.datasets.real.image_set import ImageSet, open_image_set
from simreal_gen.engine.config import RunConfig
from simreal_gen.evaluation.classes import match_classes
from simreal_gen.pipelines.calibrate.scene import UserScene
from simreal_gen.pipelines.results import write_yaml
from simreal_gen.reports.calibration import write_calibration_page

log = logging.getLogger(__name__)

_CORNERS = range(3, 51)


class CalibrateConfig(Section):
    real: str = Field(
        description="Frames of one camera: a folder, a labelled set, a video file, or a camera "
        "such as 0. Keep them apart from the photos that you score on."
    )
    out: str = Field(
        "out/calibrated.yaml",
        description="The config file to write. Its report and other files go beside it.",
    )
    board: str | None = Field(
        None, description="The inner corners of a board in the frames, across x down, as in 9x6."
    )
    charuco: str | None = Field(
        None, description="The markers of a ChArUco board, as in 5x5_100. Unset: a chessboard."
    )
    max_frames: Count = Field(
        60, ge=1, le=1000, description="Maximum number of frames to measure, evenly spaced."
    )
    scene: str | None = Field(
        None,
        description="A scene of `run`, which other keys of `run` may change. The fit is corrected "
        "until its renders look like the frames, and the config includes the scene.",
    )
    renders: Count = Field(
        32,
        ge=2,
        le=1000,
        description=f"With `scene`: how many images to render in each of the {ROUNDS} rounds.",
    )
    model: str | None = Field(
        None, description="A trained model, to find the parts' sizes and colours without labels."
    )
    cut_textures: bool = Field(
        False,
        description="With `scene`, and labels or `model`: paint over the frames' parts, and put "
        "what is left on the ground and on clutter. Sets then show pieces of your photos.",
    )
    class_map: dict[str, str] = Field(
        {},
        description="With `scene`: the frames' class for a generated class, by name or id, where "
        "they do not match by themselves: class_map='{bolt: Schraube, 2: 7}'.",
    )
    keep_paths: bool = Field(
        False, description="Write local paths into the config. Without it they are left out."
    )
    budget_s: float | None = Field(
        None,
        gt=0,
        description="A time limit in seconds, after which the fit so far is written. The same "
        "command resumes. Unset: no limit.",
    )

    @field_validator("out")
    @classmethod
    def _a_yaml_file(cls, out: str) -> str:
        if "://" in out or not _is_yaml(out):
            raise ValueError("expected a local file that ends in .yaml")
        return out

    @field_validator("board")
    @classmethod
    def _two_counts(cls, board: str | None) -> str | None:
        if board is None:
            return None
        counts = re.fullmatch(r"\s*([0-9]{1,2})\s*[xX\u00d7*]\s*([0-9]{1,2})\s*", board)
        if not counts or any(int(count) not in _CORNERS for count in counts.groups()):
            raise ValueError("expected two counts of inner corners from 3 to 50, as in 9x6")
        return "x".join(counts.groups())

    @model_validator(mode="after")
    def _keys_go_together(self) -> Self:
        if self.cut_textures and not self.scene:
            raise ValueError("cut_textures=true needs scene=, as in scene=tabletop")
        if self.charuco and not self.board:
            raise ValueError("charuco= needs board=, the inner corners: 9x6 for 10 x 7 squares")
        return self


@dataclass(frozen=True)
class CalibrateResult:
    out: Path
    report: Path
    keys: dict[str, Distribution]  # the fitted ranges; the nominal value of each is the fit
    undetermined: dict[str, str]  # by topic: why it stays at its defaults
    class_colors: dict[str, str]  # by class name, as #rrggbb
    summary: str
    complete: bool = True  # false if `budget_s` ended first
    has_scene: bool = False

    def __str__(self) -> str:
        command = shlex.join(["simreal-gen", "run", f"config={self.out}"])
        rest = "n=1000" if self.has_scene else "scene=bin_pick n=1000 objects=PATH"
        return f"{self.summary}\nThe report is {self.report}. Generate with:\n  {command} {rest}"


def calibrate(**keys: Any) -> CalibrateResult:
    """Fit the simulator to real frames. Writes a config for `run`, and a report beside it."""
    config, run_layers = _split_keys(keys)
    out = Path(config.out)
    refuse_ray_working_dir(out)
    page = out.with_suffix(".html")
    camera_file, frames_file = (out.with_suffix(f".{x}.yaml") for x in ("camera", "frames"))
    for path in (out, camera_file, frames_file):
        require_replaceable(path, config_mark("calibrate"))
    require_replaceable(page, PAGE_MARK)
    board = None
    if config.board:
        across, down = map(int, config.board.split("x"))
        board = Board((across, down), config.charuco)
    images = open_image_set(config.real, None, config.max_frames, purpose="learn")
    frames = choose_frames(images, config.max_frames)
    finder = _finder(config, frames.images)
    classes = finder.detect.classes if finder else frames.images.classes
    textures_folder = out.with_suffix(".textures")
    cuts = config.cut_textures and not keys.get("cell_textures")
    if cuts and (finder or frames.images.labels):
        _check_textures_folder(textures_folder, config)
    # The textures of an earlier fit, which `scene` or `config` may be, are not of these frames.
    *from_file, typed = run_layers
    typed = Layer({"scene": config.scene, "cell_textures": None, **typed.keys})
    scene = UserScene([*from_file, typed]) if config.scene else None
    own_classes = _own_classes(config, scene, frames.images, classes) if scene else {}

    cache = MeasurementCache(out, config.budget_s)
    found = survey(frames, board, finder, cache, _track)
    if board and len(found.boards) < MIN_VIEWS:
        raise _too_few_boards(config, found, cache.ran_out)
    measured = frames.images.items[: len(found.photos)]
    frames = replace(frames, images=replace(frames.images, items=measured))
    match = Match(fit_all(frames, found, classes), 0, [])
    if scene:
        lens = cache.write("camera.json", json.dumps(_camera_keys(match.fit)).encode())
        masks = frames.images.has_masks

        def generate(fit: Fit, label: str) -> SetStats:
            settings = _settings(fit, frames, scene, lens)
            track = partial(_track, label=label)
            return scene.generate(settings, config.renders, masks, cache, track)

        matcher = Matcher(found, scene.config, own_classes, scene.varied_classes())
        match = matcher.run(match.fit, len(scene.assets.classes), generate)
    textures: list[bytes] = []
    if cuts and scene:
        finding, textures = cut_textures(found.boxed, _possible_parts(scene, own_classes, classes))
        *usual, last = match.fit.findings  # "All else"
        match = replace(match, fit=replace(match.fit, findings=[*usual, finding, last]))
    notes = _notes(frames, match, cache, len(found.cell_stats) if board else 0, scene)
    frames = replace(frames, images=replace(frames.images, notes=notes))

    fit = match.fit
    undetermined = {each.topic: each.text for each in fit.findings if not each.is_fitted}
    with writing(out):
        out.parent.mkdir(parents=True, exist_ok=True)
    earlier = scene.tuned_on if scene else ()
    listed = [*found.photos, *(photo for photo in earlier if photo not in found.photos)]
    write_yaml(frames_file, {"frames": [photo.model_dump() for photo in listed]})
    if fit.camera:
        write_yaml(camera_file, _camera_keys(fit))
    settings = _settings(fit, frames, scene, camera_file)
    settings["tuned_on"] = os.path.abspath(frames_file)
    if textures:
        write_textures(textures_folder, textures)
        settings["cell_textures"] = os.path.abspath(textures_folder)
    write_calibration_page(page, frames, match, scene.pictures if scene else [], str(out))
    left = (textwrap.wrap(f"{topic}: {text}", 96) for topic, text in undetermined.items())
    if not config.keep_paths:
        settings = hide_paths(settings, Path(os.path.abspath(out)).parent)
    content = {"format_version": CONFIG_FORMAT_VERSION, **_nested(settings)}
    write_yaml(out, content, ("Left at the defaults:", *chain.from_iterable(left)))
    if not cache.ran_out:
        cache.discard()
    return CalibrateResult(
        out,
        page,
        fit.keys,
        undetermined,
        fit.class_colors,
        _summary(frames, match),
        complete=not cache.ran_out,
        has_scene=scene is not None,
    )


def _split_keys(keys: dict[str, Any]) -> tuple[CalibrateConfig, list[Layer]]:
    """Split the keys into `calibrate`'s own config and the layers of keys meant for `run`."""
    own_layers: list[Layer] = []
    others: list[Layer] = []
    for layer in given_layers(keys):
        own = {k: v for k, v in layer.keys.items() if _section(k) in CalibrateConfig.model_fields}
        others.append(layer._replace(keys={k: v for k, v in layer.keys.items() if k not in own}))
        if layer.origin and others[-1].keys and not _is_yaml(str(own.get("out"))):
            own.pop("out", None)  # In a config of `run`, that is the folder of a set.
        own_layers.append(layer._replace(keys=own))
    config = Settings(CalibrateConfig, own_layers).validate()
    for layer in () if config.scene else others:
        if key := next((k for k in layer.keys if _section(k) in RunConfig.model_fields), None):
            raise SimrealError(
                f"{layer.origin}{key} is a key of `run`, which needs scene=, as in scene=tabletop."
            )
        flatten(CalibrateConfig, layer)  # Raises an error for any unknown key.
    return config, others


def _section(key: object) -> str:
    return str(key).partition(".")[0]


def _is_yaml(path: str) -> bool:
    return Path(path).suffix.lower() in (".yaml", ".yml")


def _check_textures_folder(textures: Path, config: CalibrateConfig) -> None:
    if Path(config.real).resolve() in textures.resolve().parents:
        raise SimrealError(
            f"out={config.out} lies inside real={config.real}, where the textures that are cut "
            "would later pass for frames. Choose an out= elsewhere."
        )
    own_textures(textures)


def _finder(config: CalibrateConfig, images: ImageSet) -> Finder | None:
    if config.model is None:
        return None
    if images.labels:
        raise SimrealError(f"{images.path} has labels, which are better than model='s. Drop it.")
    from simreal_gen.training.inference.model import Predictor

    predictor = Predictor(config.model)
    weights = sorted(Path(config.model).glob("model.*"))
    return Finder(predictor, content_key([file_hash(path) for path in weights]))


def _own_classes(
    config: CalibrateConfig, scene: UserScene, images: ImageSet, classes: Mapping[int, str]
) -> dict[int, tuple[int, str]]:
    """Return the scene's class id and name for each class of the frames.

    Classes that are paired only by their ids are left out: that is too weak a reason to recolour.
    """
    own = scene.assets.classes
    match = match_classes(own, classes, images.ids_are_indices, config.class_map)
    return {real: (i, own[i]) for i, real in match.ids.items() if i not in match.guessed}


def _possible_parts(
    scene: UserScene, own_classes: Mapping[int, tuple[int, str]], classes: Mapping[int, str]
) -> dict[str, int | None]:
    """Return the label id, or None, of each class that the frames might show.

    These are the scene's classes if any are paired, and otherwise the frames' own.
    """
    if not own_classes:
        return {name: obj_id for obj_id, name in classes.items()}
    paired = {name: obj_id for obj_id, (_, name) in own_classes.items()}
    return {name: paired.get(name) for name in scene.assets.classes.values()}


def _settings(fit: Fit, frames: Frames, scene: UserScene | None, lens: Path) -> dict[str, Any]:
    """Return the keys for `run`: the user's, overridden by the fit."""
    settings: dict[str, Any] = dict(scene.keys) if scene else {}
    if fit.camera:
        for key in ("width", "height", "fov_deg", "calibration_name", "calibration_size"):
            settings.pop(f"camera.{key}", None)
        settings["camera.calibration"] = os.path.abspath(lens)
    else:
        settings["camera.width"], settings["camera.height"] = frames.size
    if albedos := {name: list(map(str, albedo)) for name, albedo in fit.albedos.items()}:
        settings["materials.colors"] = settings.get("materials.colors", {}) | albedos
    keys = at_strength(fit, scene.config, scene.config.strength) if scene else fit.keys
    fitted = {k: v.nominal if isinstance(v, Constant) else str(v) for k, v in keys.items()}
    return settings | fitted


def _notes(
    frames: Frames, match: Match, cache: MeasurementCache, boardless: int, scene: UserScene | None
) -> list[str]:
    notes = list(frames.images.notes)
    if cache.reused:
        notes.append(f"Reused {cache.reused} cached measurement(s) from an earlier call.")
    if cache.ran_out:
        rounds = f" and {match.rounds} round(s) of matching" if match.rounds else ""
        notes.append(
            f"budget_s ended after {len(frames.images)} frame(s){rounds}, so this fit is "
            "unfinished. Run the same command again to resume."
        )
    if boardless:
        notes.append(
            f"The board was not found in {boardless} frame(s), which count as frames "
            "of the cell and set exposure and colour. Remove any that do show it."
        )
    if scene and scene.config.sensor.exposure is not None:
        notes.append(
            "sensor.exposure is kept as it was, and decides the brightness of `run`. The images "
            "here are auto-exposed instead. `preview real=` gives a value for that key."
        )
    return notes


def _track(steps: Sequence[Any], label: str) -> Iterable[Any]:
    """Show a progress bar in a terminal, or else log one line."""
    bar = tqdm(steps, label, unit="frame", leave=False, disable=None)
    if bar.disable:
        log.info(f"{label}: {len(steps)} frame(s).")
    return bar


def _too_few_boards(config: CalibrateConfig, found: Survey, ran_out: bool) -> SimrealError:
    kind = "charuco= names its markers" if config.charuco else "a ChArUco board needs charuco="
    fix = f"Count inner corners (10 x 7 squares have 9x6); {kind}."
    return SimrealError(
        f"board={config.board} shows in {len(found.boards)} different view(s) among "
        f"{len(found.photos)} frame(s) of {config.real}, and {MIN_VIEWS} are needed. "
        + ("budget_s ran out. Run the same command again to resume." if ran_out else fix)
    )


def _camera_keys(fit: Fit) -> dict[str, Any]:
    if not fit.camera:
        return {}
    keys = {name: getattr(fit.camera, name) for name in ("width", "height", "fx", "fy", "cx", "cy")}
    return keys | {"cam_dist": list(fit.camera.distortion), "cam_dist_model": fit.camera.model}


def _nested(settings: dict[str, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key, value in settings.items():
        *sections, name = key.split(".")
        place = tree
        for section in sections:
            place = place.setdefault(section, {})
        place[name] = value
    return tree


def _summary(frames: Frames, match: Match) -> str:
    findings = match.fit.findings
    lines = [*frames.images.notes, f"Fitted to {len(frames.images)} frame(s):"]
    lines += [f"  {each.topic}: {each.text}" for each in findings if each.is_fitted]
    lines.append("Left at the defaults:")
    lines += [f"  {each.topic}: {each.text}" for each in findings if not each.is_fitted]
    if match.rows:
        lines.append("The frames | images from the config:")
        lines += [f"  {row.title}: {row.real} | {row.ours}" for row in match.rows]
    return "\n".join(lines)
