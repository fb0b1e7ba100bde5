"""Turn an adaptation's rounds and scores into the content of `report.json`."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from simreal_gen.core.phrases import counted
from simreal_gen.core.storage.text import read_json
from simreal_gen.evaluation.comparison import Comparison, Measure
from simreal_gen.evaluation.protocol import Evaluation
from simreal_gen.pipelines.adapt.config import AdaptConfig
from simreal_gen.pipelines.adapt.data import Schedule
from simreal_gen.pipelines.adapt.failures import (
    TRAITS,
    WEIGHTS_KEY,
    FailureDriven,
    gaps,
    last_diagnosis,
)
from simreal_gen.pipelines.adapt.method import History, Method, Round
from simreal_gen.pipelines.adapt.ranges import HIGH, LOW, Ranges
from simreal_gen.pipelines.studies.study import Study

ADAPTED, START, FIXED = "adapted", "start", "fixed"
_LABELS = {ADAPTED: "the adapted model", START: "train.init", FIXED: "the fixed starting config"}
_CAVEATS = {
    "within_noise": ", which is within noise",
    "unconfirmed": ", beyond the images' noise but with one seed",
    "unknown": ", on too few images to judge",
}
_SHOWN = ("score", "images", "held_out_ap", "steering_ap")
_FEW_PHOTOS = 10

Row = dict[str, Any]


def findings(
    study: Study,
    config: AdaptConfig,
    method: Method,
    schedule: Schedule,
    ranges: Ranges,
    history: History,
    scores: Mapping[str, Mapping[str, Evaluation]],
    model: Path,
) -> Row:
    final = history.last_kept or Round()
    rounds = [
        {
            "images": schedule.images(number).stop,
            "steps": schedule.steps_of(number).stop,
            **one.model_dump(include={"moves", "kept", "changes"}),
            "measured": {key: one.measured[key] for key in _SHOWN if key in one.measured},
        }
        for number, one in enumerate(history.rounds)
    ]
    result = {
        "method": config.method,
        **config.described(),
        "model": str(model),
        "scores": _scores(scores),
        "scored_images": {k: len(one.images) for k, one in scores.get(ADAPTED, {}).items()},
        "synthetic": read_json(model / "model.json")["validation"],
        "start": {key: history.start[key] for key in _SHOWN if key in history.start},
        "rounds": rounds,
        "ranges": _ranges(ranges, history, final),
        "tolerance": config.adr.tolerance if config.method == "adr" else None,
        "failures": _failures(method, history) if isinstance(method, FailureDriven) else None,
        "changes": final.changes,
        "seconds": {k: study.folder.seconds(k) for k in ("generate", "train", "measure")},
    }
    warnings = [w for one in scores[ADAPTED].values() for w in one.warnings] if study.real else []
    return {
        "headline": _headline(result),
        "summary": _summary(result),
        **result,
        "notes": _notes(study, result, ranges),
        "warnings": warnings,
    }


def _scores(scores: Mapping[str, Mapping[str, Evaluation]]) -> dict[str, Row]:
    """Return each model's scores. `gain` is how much AP the adapted model has over that model."""
    means = {
        name: [Measure.mean([Measure.of(one, [n]) for n, one in enumerate(targets.values())])]
        for name, targets in scores.items()
    }
    rows, comparison = {}, Comparison(means)
    for name, targets in scores.items():
        gain = None if name == ADAPTED else comparison.difference(ADAPTED, name)
        rows[name] = {
            "label": _LABELS[name],
            "ap": asdict(comparison.level(name)),
            "ap50": means[name][0].ap50,
            "by_target": {target: one.boxes.ap for target, one in targets.items()},
            "gain": gain and gain.with_verdict(),
        }
    return rows


def _ranges(ranges: Ranges, history: History, final: Round) -> list[Row]:
    by_round = [ranges.ends(one.changes) for one in history.rounds]
    ends, costs = ranges.ends(final.changes), final.measured.get("costs", {})
    return [
        {
            "key": key,
            "by_factors": one.is_log,
            "start": one.start,
            "end": ends[key],
            "growth": [one.growth(side, ends[key][side]) for side in (LOW, HIGH)],
            "by_round": [each[key] for each in by_round],
            "costs": [costs.get(f"{key} {side}") for side in ("low", "high")],
        }
        for key, one in ranges.items()
    ]


def _failures(method: FailureDriven, history: History) -> Row:
    """Compare the final model's errors with the images of the first and the last kept round."""
    errors, base = last_diagnosis(history)
    first, last = history.rounds[0].measured["generated"], base.measured["generated"]
    return {
        "steering_photos": len(method.steering),
        "held_out_photos": len(method.held_out),
        "classes": errors["classes"],
        "traits": [
            {
                "name": name,
                "topic": TRAITS[name].topic,
                "unit": TRAITS[name].unit,
                "failing": errors["failing"][name],
                "first": first.get(name),
                "last": last[name],
                "still": TRAITS[name].words[left > 0] if left else None,
            }
            for name, left in gaps(errors, base).items()
        ],
    }


def _headline(result: Mapping[str, Any]) -> str:
    scores = result["scores"]
    if not scores:
        kept = [one["measured"] for one in result["rounds"] if one["kept"]]
        ap = (kept[-1] if kept else result["start"])["held_out_ap"]
        return f"AP {100 * ap:.1f} on the held-out photos, which also chose the rounds."
    images = sum(result["scored_images"].values())
    where = counted(images, "photo") if result["real"] else "the held-out domains"
    text = f"AP {100 * scores[ADAPTED]['ap']['mean']:.1f} on {where}."
    for name in (FIXED, START):
        if gain := scores.get(name, {}).get("gain"):
            caveat = _CAVEATS[gain["verdict"]]
            text += f" {100 * gain['mean']:+.1f} against {_LABELS[name]}{caveat}."
    return text


def _summary(result: Mapping[str, Any]) -> str:
    rounds, rows = result["rounds"], result["ranges"]
    if result["method"] == "curriculum":
        first, last = (rounds[place]["changes"]["strength"] for place in (0, -1))
        return f"The strength went from {first:g} to {last:g} in {len(rounds)} rounds."
    if result["method"] == "failures":
        kept = [one for one in rounds if one["kept"]]
        keys = [row["key"] for row in rows if not np.allclose(row["start"], row["end"], 0.01, 0)]
        keys += [WEIGHTS_KEY] if WEIGHTS_KEY in result["changes"] else []
        moved = f"These have moved: {', '.join(keys)}." if keys else "No range has moved."
        return f"The held-out photos agreed with {len(kept)} of {len(rounds)} rounds. {moved}"
    outwards = [way for row in rows for way in row["growth"]]
    wider, narrower = sum(way > 0 for way in outwards), sum(way < 0 for way in outwards)
    return (
        f"Of the edges of {counted(len(rows), 'range')}, {wider} ended further out than they "
        f"began, and {narrower} further in."
    )


def _notes(study: Study, result: Mapping[str, Any], ranges: Ranges) -> list[str]:
    notes = study.photo_notes
    rounds, failures = result["rounds"], result["failures"]
    if result["scores"] and not result["real"]:
        notes.append(
            "The held-out domains are simulated, and lie beyond the starting ranges by design, so "
            "they favour wide ranges. Only real=PATH shows accuracy on your camera."
        )
    if FIXED not in result["scores"]:
        notes.append(
            "To see whether adapting helped, run the same command with compare=true. That also "
            "trains on the starting config."
        )
    if result["method"] == "adr" and not any(any(row["costs"]) for row in result["ranges"]):
        notes.append("The model found too little to judge the edges by. Raise train.steps.")
    narrowed = [row["key"] for row in result["ranges"] if min(row["growth"]) < 0]
    if result["method"] == "adr" and narrowed:
        notes.append(
            f"The model could not cope with all of your range of {', '.join(narrowed)}, so the "
            "config has less of it. If your cell needs it all, set adr.narrowest=1."
        )
    if not failures:
        return notes
    if not any(one["kept"] for one in rounds):
        notes.append("No round was kept, so the model has the weights of train.init.")
    if failures["held_out_photos"] < _FEW_PHOTOS:
        few = counted(failures["held_out_photos"], "held-out photo")
        notes.append(f"With {few}, chance largely decides which rounds are kept.")
    measured = [TRAITS[row["name"]] for row in failures["traits"]]
    if not any(trait.topic == "view" for trait in measured):
        notes.append("The view was not adapted: measuring it needs BOP poses of several parts.")
    fixed = [
        row["still"]
        for row, trait in zip(failures["traits"], measured, strict=True)
        if row["still"] and not ranges.keys() & trait.sensitivity
    ]
    if fixed:
        notes.append(f"No range was free to move towards: {'; '.join(fixed)}.")
    return notes
