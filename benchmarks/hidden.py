"""`calibrate`, ADR and failure-driven adaptation against a hidden simulated reality.

    python benchmarks/hidden.py [gap=near|far] [arms=[fixed,calibrated,adr,failures]] [KEY=VALUE]

The starting config is `tabletop` with the built-in parts. The reality is one of those that `ablate`
scores on, which follow from that config by a rule: one light, floor and sensor, with half of their
keys just beyond the starting ranges, and the same parts and layout. Its keys go into the result.

    gap=near   The start has half of the preset's ranges, and the reality has its viewpoints.
    gap=far    The start has a fifth of them and looks from above; the reality looks from the side.

Each arm trains from the pretrained backbone, with the same seed, steps and number of generated
images, among which count those of `calibrate`'s matching and of ADR's probes. `calibrated` and
`failures` get the same labelled images of the reality; `adr` gets none. No arm learns the parts in
them, but `calibrate` cuts its textures from what lies between.
All are scored on other scenes of it. The reality comes from our renderer and sensor model, which
flatters `calibrate`. Two controls run only if named: `preset` has `strength=1`, fixed, and
`oracle` has the reality's own keys, to show what there is to gain.

The same command goes on where it stopped, and the table has every arm that is done. Keys under
`run.` change the starting config, and those under `train.` every training. Exits with 1 unless each
of the three methods has a gain over `fixed` whose interval lies above 0.
"""

import sys
from pathlib import Path
from typing import Literal

from arguments import run_benchmark
from arms import FEW_SCORED, compare, is_scored, score, show, under_train, wall_s
from pydantic import Field
from stages import Stages, write_json

from simreal_gen import SimrealError
from simreal_gen.calibration.matching import ROUNDS
from simreal_gen.core.config.section import Count, Section
from simreal_gen.engine.config import load_run_config
from simreal_gen.pipelines.studies.config import SHORT_IMAGES, SHORT_STEPS
from simreal_gen.pipelines.studies.targets import held_out_domain

SCENE = {"scene": "tabletop", "outputs": "[rgb,masks]"}
START = {
    "near": {"strength": 0.5},
    "far": {"strength": 0.2, "camera.elevation_deg": "uniform(50,85)"},
}
REAL_VIEW = {"near": {}, "far": {"camera.elevation_deg": "uniform(20,40)"}}
METHODS = ("calibrated", "adr", "failures")
ARMS = ("fixed", *METHODS, "preset", "oracle")


class Keys(Section):
    arms: tuple[Literal[ARMS], ...] = Field(("fixed", *METHODS), description="Those to run now.")
    out: str | None = Field(None, description="By default out/hidden-<gap>-<reality>.")
    gap: Literal["near", "far"] = Field("near", description="From the start to the reality.")
    reality: int = Field(1, ge=1, le=32, description="Which of the simulated domains.")
    seeds: int = Field(1, ge=1, description="Trainings of each arm.")
    images: Count = Field(SHORT_IMAGES, ge=2, description="That each arm generates.")
    steps: Count = Field(SHORT_STEPS, ge=2, description="Of each training.")
    shown: Count = Field(60, ge=4, description="Images of the reality to tune on.")
    scored: Count = Field(200, ge=1, description="Images of the reality to score on.")
    renders: Count = Field(32, ge=2, description="`calibrate`'s.")


def reality_keys(keys, start, part=0):
    """Each `part` has other scenes."""
    config = load_run_config(start | {"n": 1})
    return held_out_domain(config, keys.reality - 1, part).changes | REAL_VIEW[keys.gap]


def run_arm(stages, out, arm, name, keys, start, training):
    """Leaves the model in `out/name/model`."""
    folder, start = out / name, start | {"n": keys.images}
    if arm in ("adr", "failures"):
        shown = {"real_train": out / "shown"} if arm == "failures" else {}
        rest = under_train(training) | shown | {"real": out / "scored"} | FEW_SCORED
        stages.run("adapt", f"{name}/adapt", method=arm, **start, **rest, out=folder)
        return
    if arm == "calibrated":
        frames = {"real": out / "shown", "max_frames": keys.shown, "renders": keys.renders}
        frames["cut_textures"] = True
        stages.run("calibrate", f"{name}/calibrate", **frames, **start, out=folder / "fit.yaml")
        start = {"config": folder / "fit.yaml", "n": keys.images - ROUNDS * keys.renders}
    elif arm == "preset":
        start["strength"] = 1
    elif arm == "oracle":
        start |= {k: v for k, v in reality_keys(keys, start).items() if k not in ("seed", "views")}
    stages.run("run", f"{name}/run", **start, out=folder / "data")
    stages.run("train", f"{name}/train", data=folder / "data", **training, out=folder / "model")


def benchmark(keys, changes):
    if keys.images <= ROUNDS * keys.renders:
        raise SimrealError(f"images= must exceed the {ROUNDS} x renders= that `calibrate` uses.")
    out = Path(keys.out or f"out/hidden-{keys.gap}-{keys.reality}").resolve()
    start, stages = SCENE | START[keys.gap] | changes["run"], Stages(out / "stages.json")
    for part, name in enumerate(("scored", "shown")):
        own = reality_keys(keys, start, part) | {"n": getattr(keys, name)}
        stages.run("run", name, **start | own, out=out / name)
    names = {arm: [f"{arm}-{seed}" for seed in range(keys.seeds)] for arm in ARMS}
    for seed in range(keys.seeds):
        training = {"steps": keys.steps} | changes["train"] | {"seed": seed}
        for arm in keys.arms:
            run_arm(stages, out, arm, names[arm][seed], keys, start | {"seed": seed}, training)
            score(stages, out, names[arm][seed], out / "scored")
    done = {arm: own for arm, own in names.items() if all(is_scored(out, name) for name in own)}
    rows = compare(out, done, out / "scored", "fixed")
    show(rows)
    gains = {arm: rows.get(arm, {}).get("gain") for arm in METHODS}
    beats = {arm: gain and (gain["interval"] or [0])[0] > 0 for arm, gain in gains.items()}
    result = {
        "keys": keys.model_dump(),
        "changed_keys": changes,
        "start": start,
        "reality": reality_keys(keys, start),
        "arms": rows,
        "wall_s": {name: wall_s(stages, name) for own in done.values() for name in own},
        "beats_fixed": beats,  # null until both arms have run
        "met": all(beats.values()),
    }
    write_json(out / "result.json", result)
    return result


if __name__ == "__main__":
    run_benchmark(benchmark, Keys, sys.argv[1:])
