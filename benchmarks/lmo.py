"""Zero-shot box AP on LM-O's real photos: generate, train with the defaults, score.

    SIMREAL_DATA=DIR python benchmarks/lmo.py [budget=short|default|full|double] [KEY=VALUE]

SIMREAL_DATA holds lmo/, ycb/, hdri/ and textures/. Generation sees LM-O's models and camera
only. The model scored is the last one of the training, so no photo takes part in any choice.

Each stage's result and cost stay in `out`, and the same command goes on where it stopped.
`data=` names a set that exists already, and `assets=builtin` leaves out ycb/, hdri/ and textures/.
Keys under `run.` and `train.` go to those commands, and are listed in the result. Exits with 1 if
the budget's target is missed.
"""

import json
import os
import sys
from pathlib import Path
from typing import Literal

from pydantic import Field
from stages import Stages, write_json

from simreal_gen import SimrealError
from simreal_gen.core.config.load import load_config
from simreal_gen.core.config.section import Section
from simreal_gen.core.storage.text import read_json
from simreal_gen.datasets.real.image_set import open_image_set
from simreal_gen.datasets.shards.manifest import read_manifest
from simreal_gen.evaluation.ap import box_ap
from simreal_gen.evaluation.detections import Detections, read_detections
from simreal_gen.training.settings import Training

TARGET_AP = {"default": 0.50, "full": 0.62}
IMAGES = {"short": 1500, "default": 3584, "full": 6000, "double": 6000}
STEPS = {"short": 750, "default": Training().steps, "full": 4000, "double": 8000}
# The photos are frames of one video. Tuning may look at the first 60; the last 120 lie apart.
LAST_TUNING_ID, FIRST_UNSEEN_ID = 365, 494


class Keys(Section):
    budget: Literal["short", "default", "full", "double"] = Field(
        "default", description="Images, and training steps of 16 crops."
    )
    assets: Literal["outside", "builtin"] = Field(
        "outside", description="Where distractors, HDRIs and textures come from."
    )
    out: str | None = Field(None, description="By default out/lmo-<budget>-<assets>-<seed>.")
    data: str | None = Field(None, description="A generated set to use instead of a new one.")
    seed: int = Field(0, ge=0, description="Of generation and of training.")


def generation_keys(root, keys):
    outside = {"distractors": root / "ycb", "hdris": root / "hdri", "textures": root / "textures"}
    return {
        "scene": "tabletop",
        "n": IMAGES[keys.budget],
        "seed": keys.seed,
        "objects": root / "lmo" / "models",
        "unit": "mm",
        "outputs": "[rgb,masks]",
        # What is known of the set-up: the objects mostly stand, 0.35 to 1.5 m from the camera.
        "layout.pose": "choice(upright,stable,weights=[3,1])",
        "camera.distance_m": "uniform(0.35,1.5)",
        "camera.calibration": root / "lmo" / "camera.json",
        **(outside if keys.assets == "outside" else {}),
    }


def scores_by_part(real, detections_path):
    found = read_detections(detections_path)
    items = list(open_image_set(real, labels=True))

    def score(part):
        scores = box_ap(
            [i.labels for i in part], [found.get(i.key, Detections.empty()) for i in part]
        )
        return {"photos": len(part), "ap": scores.ap, "ap50": scores.ap50}

    return {
        "tuning_photos": score([item for item in items if item.image_id <= LAST_TUNING_ID]),
        "unseen_photos": score([item for item in items if item.image_id >= FIRST_UNSEEN_ID]),
    }


def benchmark(keys, changes, root):
    out = Path(keys.out or f"out/lmo-{keys.budget}-{keys.assets}-{keys.seed}").resolve()
    data = Path(keys.data).resolve() if keys.data else out / "data"
    stages = Stages(out / "stages.json")
    if not keys.data:
        stages.run("run", **generation_keys(root, keys) | changes["run"], out=data)
    manifest = read_manifest(data)
    if not manifest.complete:
        raise SimrealError(f"{data} has {manifest.count} of {manifest.n} images. Finish it first.")
    training = {"steps": STEPS[keys.budget], "seed": keys.seed} | changes["train"]
    stages.run("train", data=data, **training, out=out / "model")
    stages.run("eval", model=out / "model", real=root / "lmo", out=out / "eval")
    metrics, model = (
        read_json(out / "eval" / "metrics.json"),
        read_json(out / "model" / "model.json"),
    )
    result = {
        "budget": keys.budget,
        "assets": keys.assets,
        "seed": keys.seed,
        "changed_keys": changes,
        "images": manifest.count,
        "crops": model["training"]["steps"] * model["training"]["batch_size"],
        "ap": metrics["ap"],
        "ap50": metrics["ap50"],
        **scores_by_part(root / "lmo", out / "eval" / "detections.json"),
        "synthetic": model["validation"],
        "cores": os.cpu_count(),
        "wall_s": {name: round(record["wall_s"]) for name, record in stages.records.items()},
    }
    write_json(out / "result.json", result)
    return result


def main(arguments):
    given = dict(argument.partition("=")[::2] for argument in arguments)
    changes = {"run": {}, "train": {}}
    for key in list(given):
        command, _, rest = key.partition(".")
        if command in changes and rest:
            changes[command][rest] = given.pop(key)
    try:
        keys = load_config(Keys, given)
        root = Path(os.environ.get("SIMREAL_DATA", "")).resolve()
        if not (root / "lmo").is_dir():
            raise SimrealError("set SIMREAL_DATA to the folder that holds lmo/.")
        result = benchmark(keys, changes, root)
    except SimrealError as error:
        sys.exit(f"{Path(__file__).name}: {error}")
    print(json.dumps(result, indent=1))
    sys.exit(result["ap"] < TARGET_AP.get(keys.budget, 0))


if __name__ == "__main__":
    main(sys.argv[1:])
