"""The HTML page and terminal table of `ablate`. Every figure comes from `report.json`."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from simreal_gen.datasets.real.image_set import ImageSet
from simreal_gen.reports.page import small_image_uri, write_page
from simreal_gen.reports.preview import round_step

Row = Mapping[str, Any]
_VERDICTS = {
    "better": "better",
    "worse": "worse",
    "within_noise": "within noise",
    "unconfirmed": "needs more seeds",
    "unknown": "too few images",
}
_SERIES = {
    "hybrid": ("real", "Generated images and photos"),
    "real-only": ("second", "Photos alone"),
    "real-tuned": ("third", "Photos alone, from train.init"),
}
_X_TITLES = {"factors": "", "strength": "strength", "real_counts": "real training photos"}
_LEFT, _TOP, _WIDTH, _HEIGHT = 46, 22, 504, 250  # a plot's area, within the template's viewBox
_MARGIN, _DODGE = 42, 9
_PICTURE_SIDE = 320


class _Series(NamedTuple):
    style: str
    label: str
    points: list[tuple[Row, Row]]  # a setting, and an estimate of it


def write_ablation_page(
    path: Path, report: Row, samples: Mapping[str, ImageSet], targets: Mapping[str, ImageSet]
) -> None:
    """Write the page. `samples` holds each setting's images, and `targets` the scored sets."""
    rows = _in_order(report)
    zero = {"mean": 0.0, "by_seed": (), "interval": None}  # so that the line meets the baseline
    changes = [{**row, "difference": row["difference"] or zero} for row in rows]
    write_page(
        path,
        "ablate.html",
        report=report,
        rows=rows,
        verdicts=_VERDICTS,
        levels=_chart(report, rows, _levels(report, rows), from_zero=False),
        differences=_chart(report, rows, _scored(report, changes, "difference"), from_zero=True),
        samples=_pictures(samples) if len(samples) > 1 else {},
        targets=_pictures(targets) if report["realities"] else {},
    )


def text_table(report: Row) -> str:
    scores = {"real AP": "ap"} if report["real"] else {"mean AP": "ap", "worst AP": "worst"}
    scores["synthetic AP"] = "synthetic"
    lines = [["setting", *scores, "difference (95 %)", ""]]
    for row in _in_order(report):
        cells = [f"{100 * row[key]['mean']:.1f}" if row[key] else "-" for key in scores.values()]
        change, verdict = "", "baseline"
        if difference := row["difference"]:
            change, verdict = f"{100 * difference['mean']:+.1f}", _VERDICTS[difference["verdict"]]
            if difference["interval"]:
                change += " ({:+.1f} to {:+.1f})".format(*(100 * x for x in difference["interval"]))
        lines.append([row["label"], *cells, change, verdict])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join([first.ljust(widths[0]), *map(str.rjust, middle, widths[1:]), last]).rstrip()
        for first, *middle, last in lines
    )


def _in_order(report: Row) -> list[Row]:
    return sorted(report["settings"], key=lambda row: -1 if row["x"] is None else row["x"])


def _pictures(sets: Mapping[str, ImageSet]) -> dict[str, str]:
    return {name: small_image_uri(one[0].load(), _PICTURE_SIDE) for name, one in sets.items()}


def _points(rows: Sequence[Row], key: str) -> list[tuple[Row, Row]]:
    return [(row, row[key]) for row in rows if row[key]]


def _scored(report: Row, rows: Sequence[Row], key: str) -> list[_Series]:
    if report["kind"] != "real_counts":
        label = "Real photos" if report["real"] else "Mean of the domains"
        return [_Series("real", label, _points(rows, key))]
    return [
        _Series(*_SERIES[name], _points([row for row in rows if row["series"] == name], key))
        for name in dict.fromkeys(row["series"] for row in rows)
    ]


def _levels(report: Row, rows: Sequence[Row]) -> list[_Series]:
    mixed = [row for row in rows if row["series"] in (None, "hybrid")]
    series = [
        *_scored(report, rows, "ap"),
        _Series("second", "Worst domain", _points(rows, "worst")),
        _Series("synthetic", "Own held-out generated scenes", _points(mixed, "synthetic")),
    ]
    return [one for one in series if one.points]


def _chart(
    report: Row, rows: Sequence[Row], series: Sequence[_Series], from_zero: bool
) -> dict[str, Any]:
    """Lay out a plot in its SVG's coordinates."""
    places, x_ticks = _x_axis(report["kind"], rows)
    estimates = [estimate for one in series for _, estimate in one.points]
    values = [100 * x for e in estimates for x in (*e["by_seed"], *(e["interval"] or ()))]
    ticks = round_ticks(values + [0.0] * from_zero)

    def height(share: float) -> float:
        return round(_TOP + _HEIGHT * (ticks[-1] - 100 * share) / (ticks[-1] - ticks[0]), 1)

    drawn = []
    for number, one in enumerate(series):
        shift = _DODGE * (number - (len(series) - 1) / 2)
        marks = [
            {
                "x": round(places[row["name"]] + shift, 1),
                "y": height(estimate["mean"]),
                "ends": [height(end) for end in estimate["interval"] or ()],
                "seeds": [height(value) for value in estimate["by_seed"]],
                "hollow": estimate.get("verdict") not in (None, "better", "worse"),
                "joined": row["x"] is not None,
                "title": f"{row['label']}: {100 * estimate['mean']:.1f}",
            }
            for row, estimate in one.points
        ]
        line = " ".join(f"{mark['x']},{mark['y']}" for mark in marks if mark["joined"])
        drawn.append({"style": one.style, "label": one.label, "marks": marks, "line": line})
    is_clear = len(report["tied_with_best"]) < len(rows) - 1
    best = "sweet spot" if report["kind"] == "strength" else "best"
    marked = not from_zero and report["kind"] != "real_counts"
    return {
        "series": drawn,
        "x_ticks": x_ticks,
        "x_title": _X_TITLES[report["kind"]],
        "y_ticks": [(height(tick / 100), f"{tick:g}") for tick in ticks],
        "zero": height(0) if from_zero else None,
        "best": (places[report["best"]], best if is_clear else "highest") if marked else None,
    }


def _x_axis(kind: str, rows: Sequence[Row]) -> tuple[dict[str, float], dict[float, list[str]]]:
    """Return each setting's x, and the tick labels by x. Only strengths are drawn to scale."""
    if kind == "strength" and all(row["x"] is not None for row in rows):
        values = [row["x"] for row in rows]
    else:
        keys = [row["name"] if row["x"] is None else row["x"] for row in rows]
        values = [list(dict.fromkeys(keys)).index(key) for key in keys]
    scale = (_WIDTH - 2 * _MARGIN) / (max(values) - min(values))
    places, ticks = {}, {}
    for row, value in zip(rows, values, strict=True):
        places[row["name"]] = place = round(_LEFT + _MARGIN + scale * (value - min(values)), 1)
        ticks[place] = row["label"].split() if row["x"] is None else [f"{row['x']:g}"]
    return places, ticks


def round_ticks(values: Sequence[float]) -> list[float]:
    """Return two or more evenly spaced round numbers that enclose the values."""
    low, high = min(values), max(values)
    step = round_step(max(high - low, 1) / 6)
    first = math.floor(low / step)
    return [round(i * step, 6) for i in range(first, max(math.ceil(high / step), first + 1) + 1)]
