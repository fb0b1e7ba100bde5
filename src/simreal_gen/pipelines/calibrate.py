"""`calibrate`: a config for `run` whose ranges lie around a real camera and cell."""

import os
import re
import shlex
import sys
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Self

from pydantic import Field, field_validator, model_validator
from tqdm import tqdm

from simreal_gen.calibration.board import Board
from simreal_gen.calibration.fit import Fit, fit_all
from simreal_gen.calibration.lens import LEAST_VIEWS
from simreal_gen.calibration.survey import Frames, Survey, choose_frames, survey
from simreal_gen.core.config import load_config
from simreal_gen.core.distributions import Constant, Distribution
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.files import writing
from simreal_gen.core.section import Count, Section
from simreal_gen.datasets.image_set import open_image_set
from simreal_gen.pipelines.calibrate_files import require_unedited, write_yaml
from simreal_gen.reports.calibration import write_calibration_page
from simreal_gen.reports.page import require_replaceable

_CORNERS = range(3, 51)


class CalibrateConfig(Section):
    real: str = Field(
        description="Frames of one camera: a folder, a labelled set, a video file, or a camera "
        "such as 0. Keep them apart from the photos that you score on."
    )
    out: str = Field(
        "out/calibrated.yaml", description="The config. Its report and other files go beside it."
    )
    board: str | None = Field(
        None, description="The inner corners of a board in the frames, across x down, as in 9x6."
    )
    charuco: str | None = Field(
        None, description="The markers of a ChArUco board, as in 5x5_100. Unset: a chessboard."
    )
    max_frames: Count = Field(60, ge=1, le=1000, description="The most frames, evenly spaced.")

    @field_validator("out")
    @classmethod
    def _a_yaml_file(cls, out: str) -> str:
        if "://" in out or Path(out).suffix.lower() not in (".yaml", ".yml"):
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
    def _charuco_has_a_size(self) -> Self:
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

    def __str__(self) -> str:
        command = shlex.join(["simreal-gen", "run", f"config={self.out}"])
        return (
            f"{self.summary}\nThe report is {self.report}. Generate with:\n"
            f"  {command} scene=bin_pick n=1000 objects=PATH"
        )


def calibrate(**keys: Any) -> CalibrateResult:
    """Fit the simulator to real frames. Writes a config for `run`, and a report beside it."""
    config = load_config(CalibrateConfig, keys)
    out = Path(config.out)
    page = out.with_suffix(".html")
    camera_file, frames_file = (out.with_suffix(f".{x}.yaml") for x in ("camera", "frames"))
    for path in (out, camera_file, frames_file):
        require_unedited(path)
    require_replaceable(page)
    board = None
    if config.board:
        across, down = map(int, config.board.split("x"))
        board = Board((across, down), config.charuco)
    frames = choose_frames(open_image_set(config.real, None, config.max_frames), config.max_frames)
    found = survey(frames, board, _track)
    if board and len(found.boards) < LEAST_VIEWS:
        raise _too_few_boards(config, found)
    fit = fit_all(frames, found)

    fitted = {key: value for finding in fit.findings for key, value in finding.keys.items()}
    undetermined = {finding.topic: finding.text for finding in fit.findings if not finding.keys}
    with writing(out):
        out.parent.mkdir(parents=True, exist_ok=True)
    write_yaml(frames_file, {"frames": [photo.model_dump() for photo in found.photos]})
    settings: dict[str, Any] = {"tuned_on": os.path.abspath(frames_file)}
    if fit.camera:
        write_yaml(camera_file, _camera_keys(fit))
        settings["camera.calibration"] = os.path.abspath(camera_file)
    else:
        settings["camera.width"], settings["camera.height"] = frames.size
    settings |= {k: v.nominal if isinstance(v, Constant) else str(v) for k, v in fitted.items()}
    write_calibration_page(page, frames, fit, str(out))
    left = (textwrap.wrap(f"{topic}: {text}", 96) for topic, text in undetermined.items())
    write_yaml(out, _nested(settings), ("Left at the defaults:", *chain.from_iterable(left)))
    return CalibrateResult(out, page, fitted, undetermined, fit.class_colors, _summary(frames, fit))


def _track(steps: Sequence[Any], label: str) -> Iterable[Any]:
    """A bar in a terminal, and one line in a log."""
    bar = tqdm(steps, label, unit="frame", leave=False, disable=None)
    if bar.disable:
        print(f"{label}: {len(steps)}.", file=sys.stderr, flush=True)
    return bar


def _too_few_boards(config: CalibrateConfig, found: Survey) -> SimrealError:
    kind = "charuco= names its markers" if config.charuco else "a ChArUco board needs charuco="
    return SimrealError(
        f"board={config.board} shows in {len(found.boards)} different view(s) among "
        f"{len(found.photos)} frame(s) of {config.real}, and {LEAST_VIEWS} are needed. Count inner "
        f"corners (10 x 7 squares have 9x6); {kind}."
    )


def _camera_keys(fit: Fit) -> dict[str, Any]:
    assert fit.camera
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


def _summary(frames: Frames, fit: Fit) -> str:
    lines = [*frames.images.notes, f"Fitted to {len(frames.images)} frame(s):"]
    lines += [f"  {finding.topic}: {finding.text}" for finding in fit.findings if finding.keys]
    lines.append("Left at the defaults:")
    lines += [f"  {finding.topic}: {finding.text}" for finding in fit.findings if not finding.keys]
    return "\n".join(lines)
