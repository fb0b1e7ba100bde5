"""Arms of a benchmark that are scored on the same images, and compared in pairs."""

import sys
from dataclasses import asdict

from common import table

from simreal_gen.datasets.real.image_set import open_image_set
from simreal_gen.evaluation.classes import ClassMatch
from simreal_gen.evaluation.comparison import Comparison, Measure
from simreal_gen.evaluation.detections import Detections, read_detections
from simreal_gen.evaluation.protocol import ProtocolConfig, evaluate

# `adapt` scores its model too. Every arm is scored by `eval`, so a few images do there.
FEW_SCORED = {"real_images": 8}


def under_train(keys):
    return {f"train.{key}": value for key, value in keys.items()}


def score(stages, out, name, real):
    """`eval` refuses images that the model in `out/name` was tuned on."""
    stages.run(
        "eval", f"{name}/eval", model=out / name / "model", real=real, out=out / name / "eval"
    )


def is_scored(out, name):
    return (out / name / "eval" / "metrics.json").is_file()


def wall_s(stages, name):
    return round(
        sum(r["wall_s"] for key, r in stages.records.items() if key.startswith(f"{name}/"))
    )


def compare(out, repeats, real, baseline):
    """By arm: AP, and its gain over `baseline`, with 95 % intervals on the same redrawn images.

    `repeats` has the folders under `out` of each arm, one for each seed.
    """
    images = open_image_set(real, labels=True)
    classes = ClassMatch(images.classes, images.classes, {i: i for i in images.classes})

    def measure(name):
        stored = read_detections(out / name / "eval" / "detections.json")
        found = [stored.get(item.key) or Detections.empty() for item in images]
        return Measure.of(evaluate(images, found, classes, ProtocolConfig()), [0])

    measures = {arm: list(map(measure, names)) for arm, names in repeats.items()}
    rows = {}
    for arm, own in measures.items():
        rows[arm] = {"ap": asdict(Comparison(measures).level(arm)), "ap50": Measure.mean(own).ap50}
        if arm != baseline and baseline in measures:
            gain = Comparison(measures).difference(arm, baseline)
            rows[arm]["gain"] = asdict(gain) | {"verdict": gain.verdict}
    return rows


def show(rows):
    def text(estimate, sign=""):
        ends = " to ".join(f"{100 * end:{sign}.1f}" for end in estimate["interval"] or ())
        return f"{100 * estimate['mean']:{sign}.1f}" + (f" ({ends})" if ends else "")

    def line(arm, row):
        gain = (text(row["gain"], "+"), row["gain"]["verdict"]) if "gain" in row else ("", "")
        return arm, text(row["ap"]), f"{100 * row['ap50']:.1f}", *gain

    header = "Arm", "AP (95 %)", "AP50", "Gain (95 %, paired)", "Verdict"
    print(table(header, map(line, rows, rows.values())), file=sys.stderr)
