"""The gap report's page. Every figure on it comes from the content of `report.json`."""

from pathlib import Path
from typing import Any

from simreal_gen.evaluation.interface.suite import CONFIDENT
from simreal_gen.reports.gap_pictures import GapPictures
from simreal_gen.reports.page import write_page

_FAILURE_TYPES = {
    "missed": ("Missed", "no detection comes near the part"),
    "wrong_class": ("Wrong class", "fits a part of another class"),
    "loose_box": ("Loose box", "right class, too little overlap"),
    "duplicate": ("Duplicate", "a better detection took the part"),
    "background": ("Background", "fits no part"),
}


def write_gap_page(path: Path, report: dict[str, Any], pictures: GapPictures) -> None:
    write_page(
        path,
        "gap.html",
        report=report,
        pictures=pictures.render(),
        names={int(obj_id): name for obj_id, name in report["classes"].items()},
        class_rows=_class_rows(report),
        failure_types=_FAILURE_TYPES,
        confident=CONFIDENT,
    )


def _class_rows(report: dict[str, Any]) -> list[dict[str, Any]]:
    """Each real class's scores beside its synthetic counterpart's, worst first."""
    performance = report["performance"]
    if not (performance and performance["real"]):
        return []
    rows = performance["synthetic"]["per_class"] if performance["synthetic"] else []
    synthetic = {report["class_map"].get(str(row["id"])): row for row in rows}
    real = sorted(performance["real"]["per_class"], key=lambda row: row["ap"])
    return [{"real": row, "synthetic": synthetic.get(row["id"])} for row in real]
