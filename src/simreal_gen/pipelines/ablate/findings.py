"""Turn the arms' scores into the figures and conclusions of `report.json`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from simreal_gen.evaluation.comparison import Comparison, Measure
from simreal_gen.pipelines.ablate.config import HYBRID, AblationSetting, Kind
from simreal_gen.pipelines.studies.study import REAL, ArmResult

Row = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Trial:
    """The scores and timings of one trained arm."""

    targets: dict[str, Measure]
    synthetic: Measure | None
    seconds: dict[str, float]

    @classmethod
    def of(cls, result: ArmResult, repeat: int) -> "Trial":
        scored = enumerate(result.targets.items())
        targets = {name: Measure.of(one, (0, number)) for number, (name, one) in scored}
        synthetic = Measure.of(result.synthetic, (1, repeat)) if result.synthetic else None
        return cls(targets, synthetic, result.seconds)


def findings(
    kind: Kind,
    settings: Sequence[AblationSetting],
    trials: Mapping[str, Sequence[Trial]],
    held_out_split: bool = False,
) -> dict[str, Any]:
    """Compare each setting with the first, the baseline, and choose one for the config.

    `trials` holds each setting's arms in seed order. Scores on a `held_out_split` choose nothing.
    """
    baseline = settings[0].name
    targets = list(trials[baseline][0].targets)
    means = {k: [Measure.mean(list(t.targets.values())) for t in row] for k, row in trials.items()}
    overall = Comparison(means)
    by_target = {
        target: Comparison({k: [t.targets[target] for t in row] for k, row in trials.items()})
        for target in targets
    }
    held_out = {k: [t.synthetic for t in row if t.synthetic] for k, row in trials.items()}
    held_out = {k: row for k, row in held_out.items() if len(row) == len(trials[k])}
    synthetic = Comparison(held_out)

    def difference(name: str, other: str) -> Row:
        return overall.difference(name, other).with_verdict()

    rows: dict[str, Row] = {}
    for setting in settings:
        name = setting.name
        levels = {target: asdict(one.level(name)) for target, one in by_target.items()}
        worst = min(levels, key=lambda target: levels[target]["mean"])
        rows[name] = asdict(setting) | {
            "ap": asdict(overall.level(name)),
            "ap50": Measure.mean(means[name]).ap50,
            "difference": None if name == baseline else difference(name, baseline),
            "synthetic": asdict(synthetic.level(name)) if name in held_out else None,
            "realities": None if REAL in levels else levels,
            "worst": None if REAL in levels else levels[worst] | {"reality": worst},
            "seconds": {
                step: float(np.mean([trial.seconds[step] for trial in trials[name]]))
                for step in trials[name][0].seconds
            },
        }
    best = max(rows, key=lambda name: rows[name]["ap"]["mean"])
    # Only a verdict that two or more seeds support rules a setting out.
    tied = [k for k in rows if k != best and overall.difference(k, best).verdict != "worse"]
    if kind == "real_counts":
        for row in rows.values():
            row["gap_closed"] = _gap_closed(row, rows[baseline])
            mixed = f"{HYBRID}-{row['x']}"
            row["against_hybrid"] = None if row["name"] == mixed else difference(row["name"], mixed)
    supported = baseline if kind == "real_counts" else overall.best_supported(baseline)
    result = {
        "kind": kind,
        "seeds": len(trials[baseline]),
        "baseline": baseline,
        "best": best,
        "tied_with_best": tied,
        "chosen": baseline if held_out_split else supported,
        "settings": list(rows.values()),
    }
    summary = _summary(result, rows, result["chosen"] != supported)
    return {"headline": _headline(result, rows), "summary": summary} | result


def _gap_closed(row: Row, baseline: Row) -> float | None:
    """Return the share of the baseline's synthetic-to-real AP gap that a setting closes."""
    gap = baseline["synthetic"]["mean"] - baseline["ap"]["mean"] if baseline["synthetic"] else 0
    return row["difference"]["mean"] / gap if row["difference"] and gap > 0 else None


def _headline(result: Mapping[str, Any], rows: Mapping[str, Row]) -> str:
    best, tied = rows[result["best"]], result["tied_with_best"]
    where = "the photos" if best["worst"] is None else "the held-out domains"
    score = f"{best['label']}, with AP {100 * best['ap']['mean']:.1f} on {where}"
    if result["seeds"] == 1:
        return f"With one seed, the highest score is that of {score}."
    if best["ap"]["interval"] is None:
        return f"The highest score is that of {score}, on too few images to judge it."
    if len(tied) == len(rows) - 1:
        return f"No setting is clearly behind the best: {score}."
    text = f"The {'sweet spot' if result['kind'] == 'strength' else 'best setting'} is {score}."
    labels = ", ".join(rows[name]["label"] for name in tied)
    return f"{text} Within noise of it: {labels}." if tied else text


def _summary(result: Mapping[str, Any], rows: Mapping[str, Row], is_withheld: bool) -> str:
    baseline, chosen = rows[result["baseline"]], rows[result["chosen"]]
    others = [row for row in rows.values() if row is not baseline]
    by_verdict = {
        words: [
            f"{row['label']} ({100 * row['difference']['mean']:+.1f})"
            for row in others
            if row["difference"]["verdict"] == verdict
        ]
        for verdict, words in (
            ("better", "Better"),
            ("worse", "Worse"),
            ("unconfirmed", "Different, but with only one seed"),
            ("within_noise", "Within noise"),
            ("unknown", "Too few images to tell"),
        )
    }
    parts = [f"The baseline, {baseline['label']}, has AP {100 * baseline['ap']['mean']:.1f}."]
    parts += [f"{words}: {', '.join(some)}." for words, some in by_verdict.items() if some]
    if chosen is not baseline:
        parts.append(f"The config takes {chosen['label']}.")
    elif result["kind"] != "real_counts":
        if is_withheld:
            reason = (
                "as a split that is kept for scoring must not choose it. To let photos choose, "
                "name their split itself in real="
            )
        elif by_verdict["Better"]:
            reason = f"as one of {len(others)} settings may lead that far by chance"
        elif result["seeds"] == 1:
            reason = "as one seed cannot show that another is better"
        else:
            reason = "as no setting is clearly better"
        parts.append(f"The config keeps the baseline, {reason}.")
    return " ".join(parts)
