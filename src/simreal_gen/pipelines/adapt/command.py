"""`adapt`: train a detector while the ranges change, and write the final ranges as a config."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simreal_gen.core.config.load import load_config
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.log import silenced
from simreal_gen.core.phrases import counted
from simreal_gen.core.storage.text import read_json
from simreal_gen.datasets.loading.index import ShardIndex
from simreal_gen.datasets.real.fingerprints import fingerprint
from simreal_gen.datasets.shards.manifest import TunedPhoto
from simreal_gen.engine.backgrounds import prepare_run_assets
from simreal_gen.engine.config import load_run_config
from simreal_gen.engine.workers.launch import check_backend
from simreal_gen.evaluation.protocol import Evaluation
from simreal_gen.pipelines.adapt.adr import Adr
from simreal_gen.pipelines.adapt.config import AdaptConfig
from simreal_gen.pipelines.adapt.data import GrowingSet, Schedule
from simreal_gen.pipelines.adapt.failures import FailureDriven
from simreal_gen.pipelines.adapt.findings import ADAPTED, FIXED, START, findings
from simreal_gen.pipelines.adapt.method import Curriculum, History, Method, Round
from simreal_gen.pipelines.adapt.ranges import Ranges
from simreal_gen.pipelines.studies.config import load_study_config
from simreal_gen.pipelines.studies.study import JSON_NAME, PAGE_NAME, Arm, Study, open_study
from simreal_gen.reports.adaptation import write_adaptation_page
from simreal_gen.training.settings import Training

if TYPE_CHECKING:
    from simreal_gen.pipelines.adapt.loop import Adaptation

log = logging.getLogger(__name__)

_DATA_NAME = "data"
_PICTURES = 6


@dataclass(frozen=True)
class AdaptResult:
    """The result of `adapt`. `model` is for `predict` and `eval`; `config` is for `run`."""

    out: Path
    report: dict[str, Any]  # the content of `report.json`
    model: Path
    config: Path

    def __str__(self) -> str:
        report = self.report
        lines = [report["headline"], report["summary"]]
        lines += [f"Note: {note}" for note in report["notes"]]
        lines += [f"Warning: {warning}" for warning in report["warnings"]]
        lines.append(
            f"The model is in {self.model}, the config is {self.config}, and the report "
            f"{self.out / PAGE_NAME}."
        )
        return "\n".join(lines)


def adapt(**keys: Any) -> AdaptResult:
    """Train on freshly generated images while adapting their ranges, or resume that in `out`."""
    config = load_study_config(AdaptConfig, keys, "adapt")
    if os.environ.get("WORLD_SIZE", "1") != "1":
        raise SimrealError("adapt trains on one device. Start it without torchrun.")
    from simreal_gen.pipelines.adapt.loop import MODEL_NAME, finished_history, run_rounds

    with open_study(config, "adapt", free={"compare"}) as study:
        study.require_replaceable_results()
        ranges = Ranges(config, len(study.classes), config.ranges, config.method == "adr")
        job, model = _prepare(study, config, ranges), study.path / MODEL_NAME
        if (history := finished_history(study.folder)) is None:
            log.info(
                f"{config.method}: {counted(config.n, 'image')} and "
                f"{counted(config.train.steps, 'step')} in {job.schedule.rounds} rounds. If it "
                "stops, run the same command again to resume."
            )
            history = run_rounds(job)
        final = history.last_kept or Round()
        steered = job.tuned_on if config.method == "failures" else ()
        path = study.write_run_config(final.changes, steered, [f"By method={config.method}."])
        scores = _score(study, config, model)
        content = findings(study, config, job.method, job.schedule, ranges, history, scores, model)
        report = study.folder.write(JSON_NAME, content | {"config": str(path)})
        write_adaptation_page(study.path / PAGE_NAME, report, _samples(job, history))
        return AdaptResult(study.path, report, model, path)


def _mixed_in(config: AdaptConfig) -> dict[str, Any]:
    """Return the keys of `train` that mix the photos in, if they are to be trained on."""
    is_hybrid = config.train.real_share if config.method == "failures" else config.real_train
    return {"real_train": config.real_train} if is_hybrid else {}


def _prepare(study: Study, config: AdaptConfig, ranges: Ranges) -> "Adaptation":
    """Validate the inputs and set up the loop, before any image is generated."""
    from simreal_gen.pipelines.adapt.loop import Adaptation
    from simreal_gen.training.data.real_examples import RealPhotos, chosen_photos
    from simreal_gen.training.plan import resolve

    settings = resolve(load_config(Training, config.train_keys(_mixed_in(config))), study.classes)
    rounds, photos, learnt = config.round_count, None, None
    if config.real_train:
        photos = learnt = chosen_photos(
            load_config(Training, config.train_keys({"real_train": config.real_train}))
        )
    method: Method
    if config.method == "curriculum":
        method = Curriculum(config, config.curriculum.schedule, rounds)
    elif config.method == "adr":
        method = Adr(ranges, config.adr, rounds, config.seed, settings)
    else:
        assert photos
        method = failures = FailureDriven(config, ranges, photos, study.classes, settings.boxes)
        learnt = failures.steering
    run = load_run_config(config.run_keys({"outputs": ("rgb", "masks")}))
    if not (study.path / _DATA_NAME).exists():
        study.check([Arm(ADAPTED)])
    check_backend(run)
    schedule = Schedule.of(run, settings.steps, rounds)
    with silenced():  # Opening the study has shown its notes.
        assets = prepare_run_assets(run)
    return Adaptation(
        config.method,
        method,
        settings,
        schedule,
        GrowingSet(study.path / _DATA_NAME, run, assets, schedule),
        study.folder,
        RealPhotos(settings, study.classes, learnt) if settings.real_train else None,
        tuple(TunedPhoto(fingerprint=fingerprint(item.load())) for item in photos or ()),
    )


def _score(study: Study, config: AdaptConfig, model: Path) -> dict[str, dict[str, Evaluation]]:
    """Score each model on each target, and return the results by model and target."""
    if config.method == "failures" and not config.real and not config.compare:
        return {}  # A simulated domain says nothing about a model that photos have steered.
    scores = {ADAPTED: study.score_targets(ADAPTED, model)}
    if init := config.train.init:
        own, theirs = (read_json(Path(one) / "model.json")["classes"] for one in (model, init))
        if own == theirs:
            scores[START] = study.score_targets(START, Path(init))
    if config.compare:
        scores[FIXED] = study.run_arm(Arm(FIXED, train=_mixed_in(config))).targets
    return scores


def _samples(job: "Adaptation", history: History) -> dict[str, list[Any]]:
    """Return example images of the first and the last kept round, one per scene."""
    index, samples = ShardIndex(job.data.path, "all"), {}
    last = max((number for number, one in enumerate(history.rounds) if one.kept), default=0)
    for number in sorted({0, last}):
        numbers = job.schedule.images(number)[:: index.manifest.views][:_PICTURES]
        samples[f"Round {number + 1}"] = [index.sample(each).rgb() for each in numbers]
    return samples
