"""The page of `adapt`: scores, rounds, and each range over time."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.reports.page import small_image_uri, write_page

_PICTURE_SIDE = 320
_LEFT, _TOP, _WIDTH, _HEIGHT = 54, 8, 200, 84  # a plot's area, within the template's viewBox
_LABEL_HEIGHT = 11


def write_adaptation_page(
    path: Path, report: Mapping[str, Any], samples: Mapping[str, Sequence[Array]]
) -> None:
    """Write the page from the content of `report.json`, and example images by title."""
    rows = report["ranges"]
    moved = [row for row in rows if not np.allclose(row["by_round"], row["start"], 0.01, 0)]
    write_page(
        path,
        "adapt.html",
        report=report,
        moved=[(row, _drawing(row, report["rounds"])) for row in moved],
        unmoved=[row for row in rows if row not in moved],
        pictures={
            title: [small_image_uri(rgb, _PICTURE_SIDE) for rgb in images]
            for title, images in samples.items()
        },
    )


def _drawing(row: Mapping[str, Any], rounds: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Lay out one range's plot in SVG coordinates: a bar for each round, over the steps."""
    values = np.array([row["start"], *row["by_round"]], float)
    warped = np.log(values) if row["by_factors"] and values.min() > 0 else values
    ys = (_TOP + _HEIGHT * (warped.max() - warped) / np.ptp(warped)).round(1)
    steps = np.array([0, *(one["steps"] for one in rounds)])
    xs = (_LEFT + _WIDTH * steps / steps[-1]).round(1).tolist()
    bars = [
        {"x": x, "width": round(end - x, 1), "y": top, "height": max(round(bottom - top, 1), 1)}
        | {"kept": one["kept"], "ends": ends}
        for x, end, (bottom, top), one, ends in zip(
            xs, xs[1:], ys[1:].tolist(), rounds, row["by_round"], strict=False
        )
    ]
    labels: dict[float, float] = {}
    for place in (values.argmax(), values.argmin(), 0, 1):
        if all(abs(ys.flat[place] - y) >= _LABEL_HEIGHT for y in labels):
            labels[float(ys.flat[place])] = float(values.flat[place])
    return {"bars": bars, "start": ys[0].tolist(), "labels": labels}
