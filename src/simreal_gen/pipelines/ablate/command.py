"""`ablate`: measure the effect of each factor, strength or number of real photos on AP."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.phrases import counted, format_duration
from simreal_gen.datasets.real.formats.shards import read_shards
from simreal_gen.datasets.shards.format import MANIFEST_NAME
from simreal_gen.datasets.shards.manifest import read_manifest
from simreal_gen.pipelines.ablate.config import (
    FREE_KEYS,
    AblateConfig,
    AblationSetting,
    FactorName,
    settings_of,
)
from simreal_gen.pipelines.ablate.findings import Trial, findings
from simreal_gen.pipelines.studies.config import load_study_config
from simreal_gen.pipelines.studies.study import JSON_NAME, PAGE_NAME, Arm, Study, open_study
from simreal_gen.pipelines.studies.targets import is_held_out
from simreal_gen.reports.ablation import text_table, write_ablation_page

log = logging.getLogger(__name__)

# On two CPU cores, at 640 x 480 with the compact detector: see docs/benchmarks.md.
_IMAGES_PER_S, _CROPS_PER_S = 11, (45, 15)


@dataclass(frozen=True)
class AblateResult:
    """The result of `ablate`. `report` is the content of `report.json`; `config` is for `run`."""

    out: Path
    report: dict[str, Any]
    config: Path

    def __str__(self) -> str:
        report = self.report
        lines = [text_table(report), "", report["headline"], report["summary"]]
        lines += [f"Note: {note}" for note in report["notes"]]
        lines += [f"Warning: {warning}" for warning in report["warnings"]]
        return "\n".join(
            [*lines, f"The report is {self.out / PAGE_NAME}, and the config {self.config}."]
        )


def ablate(**keys: Any) -> AblateResult:
    """Compare settings at equal budget, or resume the study in `out`.

    The report is written after each seed, so a study that is stopped has one.
    """
    config = load_study_config(AblateConfig, keys, "ablate")
    settings = settings_of(config)
    arms = [[setting.arm(config, repeat) for setting in settings] for repeat in range(config.seeds)]
    with open_study(config, "ablate", FREE_KEYS) as study:
        most = max(config.real_counts or (0,))
        if study.real_train and most > len(study.real_train.images):
            raise SimrealError(
                f"real_counts asks for {most} photos, and real_train={config.real_train} has "
                f"{len(study.real_train.images)}."
            )
        study.require_replaceable_results()
        study.check([arm for row in arms for arm in row])
        left = [arm for row in arms for arm in row if not study.is_trained(arm.name)]
        log.info(_cost_estimate(study, len(settings), config.seeds, left))
        trials: dict[str, list[Trial]] = {setting.name: [] for setting in settings}
        warnings: dict[str, None] = {}
        _ = study.targets  # Generate them now, or they would count as the first arm's time.
        done, spent_s = 0, 0.0
        for repeat, row in enumerate(arms):
            for setting, arm in zip(settings, row, strict=True):
                start = time.monotonic()
                result = study.run_arm(arm)
                trials[setting.name].append(Trial.of(result, repeat))
                if study.real:
                    warnings |= {w: None for one in result.targets.values() for w in one.warnings}
                line = f"{arm.name}: AP {100 * result.ap:.1f}."
                if arm in left:
                    done, spent_s = done + 1, spent_s + time.monotonic() - start
                    line += f" {done} of {len(left)} trainings are done"
                    rest = format_duration(spent_s / done * (len(left) - done))
                    line += f"; about {rest} to go." if done < len(left) else "."
                log.info(line)
            if repeat + 1 < config.seeds and any(arm in left for arm in row):
                _write_report(study, config, settings, trials, list(warnings))
                log.info(f"{study.path / PAGE_NAME} has the results so far.")
        return _write_report(study, config, settings, trials, list(warnings))


def _cost_estimate(study: Study, settings: int, seeds: int, left: Sequence[Arm]) -> str:
    config, total = study.config, settings * seeds
    text = (
        f"{counted(settings, 'setting')} x {counted(seeds, 'seed')} = {total} trainings, "
        f"each of {counted(config.train.steps, 'step')} on {counted(config.n, 'image')}."
    )
    if not left:
        return f"{text} All are done."
    if len(left) < total:
        text += f" {total - len(left)} are done."
    sizes = {f"sets/{arm.set_name}": config.n for arm in left}
    sizes |= {f"realities/{domain.name}": config.reality_images for domain in study.domains}
    images = sum(n - _images_in(study.path / name) for name, n in sizes.items())
    crops = len(left) * config.train.steps * config.train.batch_size
    least, most = (format_duration(images / _IMAGES_PER_S + crops / n) for n in _CROPS_PER_S)
    return (
        f"{text}\nTo do: {counted(images, 'image')} and {counted(crops, 'training crop')}. As a "
        f"rough guess, that is {least} to {most} on two CPU cores at the default sizes, and the "
        "scoring comes on top. If it stops, run the same command again to resume."
    )


def _images_in(folder: Path) -> int:
    return read_manifest(folder).count if (folder / MANIFEST_NAME).is_file() else 0


def _write_report(
    study: Study,
    config: AblateConfig,
    settings: Sequence[AblationSetting],
    trials: Mapping[str, Sequence[Trial]],
    warnings: list[str],
) -> AblateResult:
    found = findings(config.kind, settings, trials, bool(config.real and is_held_out(config.real)))
    chosen = next(setting for setting in settings if setting.name == found["chosen"])
    deciding = study.real.fingerprints if study.real and chosen.run else ()
    path = study.write_run_config(chosen.run, deciding, [f"The setting: {chosen.label}."])
    content = found | {
        **config.described(),
        "scored_images": {name: len(images) for name, images in study.targets.items()},
        "realities": {domain.name: domain.outside for domain in study.domains},
        "config": str(path),
        "config_is_tuned_on_real": bool(deciding),
        "notes": _notes(study, config, found, bool(deciding)),
        "warnings": warnings,
    }
    report = study.folder.write(JSON_NAME, content)
    sets = {s.label: s.arm(config, 0).set_name for s in settings if s.run or s is settings[0]}
    samples = {k: read_shards(study.path / "sets" / name, limit=1) for k, name in sets.items()}
    write_ablation_page(study.path / PAGE_NAME, report, samples, study.targets)
    return AblateResult(study.path, report, path)


def _notes(study: Study, config: AblateConfig, found: Mapping[str, Any], tuned: bool) -> list[str]:
    notes = study.photo_notes
    if found["seeds"] < config.seeds:
        notes.append(f"This has {found['seeds']} of {config.seeds} seeds so far.")
    if found["seeds"] == 1:
        notes.append(
            "With one seed, the intervals leave out the variance between trainings, so they are "
            "too narrow. Run the same command with more seeds= to add to this study."
        )
    if tuned:
        notes.append(
            "The photos chose the config, so its AP here is optimistic, and models that come from "
            "it cannot be scored on them again. Keep other photos for that."
        )
    if not study.real:
        notes.append(
            "The held-out domains are simulated, and lie beyond the config's ranges by design. "
            "They show robustness, and favour wide ranges. Only real=PATH shows accuracy on your "
            "camera."
        )
    names = [row["name"] for row in found["settings"]]
    if config.train.augment and {"no-sensor", "no-augment"} & set(names):
        notes.append(
            "Training adds its own blur, noise and colour changes, which make up in part for "
            "`sensor` and `augment`. train.augment=false leaves them out."
        )
    if config.train.init and config.kind != "real_counts":
        notes.append("All settings start from train.init, so they share what it has learnt.")
    own = [name for name in get_args(FactorName) if getattr(config, name).strength is not None]
    if config.kind == "strength" and not config.factors and own:
        notes.append(f"These have a strength of their own, and are not swept: {', '.join(own)}.")
    if config.kind == "real_counts":
        notes.append("All seeds learn the same photos, so the intervals leave out that choice.")
    return notes
