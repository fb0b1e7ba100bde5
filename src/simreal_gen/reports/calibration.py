"""The page of `calibrate`: each fit beside what was measured."""

from pathlib import Path
from typing import Any

import numpy as np

from simreal_gen.calibration.findings import Plot
from simreal_gen.calibration.matching import Match
from simreal_gen.calibration.survey import Frames
from simreal_gen.core.arrays import Array
from simreal_gen.reports.page import small_image_uri, write_page

PICTURES, _PICTURE_SIDE = 4, 640
_LEFT, _TOP, _WIDTH, _HEIGHT = 52, 8, 298, 150  # a plot's area, within the template's viewBox
_MOST_POINTS = 1500


def write_calibration_page(
    path: Path, frames: Frames, match: Match, generated: list[str], config_name: str
) -> None:
    """Write the page. `generated` holds pictures from `picture_uri`."""
    fit = match.fit
    write_page(
        path,
        "calibrate.html",
        frames=frames,
        config_name=config_name,
        fitted=[(f, f.plot and _drawing(f.plot)) for f in fit.findings if f.is_fitted],
        left=[finding for finding in fit.findings if not finding.is_fitted],
        colors=fit.class_colors,
        rows=match.rows,
        generated=generated,
        pictures=[(item.name, picture_uri(item.load())) for item in frames.images.spread(PICTURES)],
    )


def picture_uri(rgb: Array) -> str:
    return small_image_uri(rgb, _PICTURE_SIDE, 92)


def _drawing(plot: Plot) -> dict[str, Any]:
    """Lay out a plot in SVG coordinates. y points up, except in a plot of image positions."""
    line = np.empty((0, 2)) if plot.line is None else plot.line
    top: float
    if plot.image_size:
        (x0, x1), (bottom, top) = (0, plot.image_size[0]), (plot.image_size[1], 0)
    else:
        x, y = np.vstack([plot.points, line]).T
        x0, x1 = 0, x.max()
        bottom, top = min(y.min(), 0), max(y.max(), y.min() + 0.01, 0.01)

    def placed(points: Array) -> list[list[float]]:
        shares = (points - (x0, top)) / (x1 - x0, bottom - top)
        return (shares * (_WIDTH, _HEIGHT) + (_LEFT, _TOP)).round(1).tolist()

    return {
        "points": placed(plot.points[:: 1 + len(plot.points) // _MOST_POINTS]),
        "line": " ".join(f"{x},{y}" for x, y in placed(line)),
        "radius": 1.2 if plot.image_size else 2.6,
        "ends": [
            f"{end:.4g}" if abs(end) >= 100 else f"{end:.3g}" for end in (x0, x1, bottom, top)
        ],
    }
