"""`gap`: how far generated images are from real photos, and what to change."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from simreal_gen.core.config import load_config
from simreal_gen.core.storage import local_folder
from simreal_gen.core.storage.outputs import PAGE_MARK, require_replaceable
from simreal_gen.datasets.fingerprints import fingerprint
from simreal_gen.datasets.manifest import read_manifest
from simreal_gen.evaluation.detector import Detector, refuse_tuned_photos
from simreal_gen.evaluation.distribution import Embed
from simreal_gen.pipelines.gap_config import GapConfig
from simreal_gen.pipelines.gap_study import GapStudy
from simreal_gen.pipelines.result_files import require_writable_result, stamped, write_result
from simreal_gen.pipelines.result_types import GapReport
from simreal_gen.reports.gap import write_gap_page

PAGE_NAME, JSON_NAME = "report.html", "report.json"


@dataclass(frozen=True)
class GapResult:
    """`report` is the content of `report.json`."""

    out: Path
    report: GapReport

    def __str__(self) -> str:
        lines = [self.report["headline"], self.report["summary"]]
        for check in self.report["interface"].values():
            if check["status"] in ("fault", "warning"):
                lines.append(f"{check['status'].title()}: {check['finding']}")
        for advice in self.report["advice"]:
            lines.append(f"- {advice['change']} ({advice['command']}: {', '.join(advice['keys'])})")
        return "\n".join([*lines, f"The report is {self.out / PAGE_NAME}."])


def gap(**keys: Any) -> GapResult:
    """Write the gap report, after training a model if none is given."""
    config = load_config(GapConfig, keys)
    out = local_folder("out", config.out)
    # Whatever can fail quickly does so before the training.
    require_writable_result(out / JSON_NAME)
    require_replaceable(out / PAGE_NAME, PAGE_MARK)
    study = GapStudy(config)
    _refuse_overlap(study)
    embed = _open_features(config)
    return write_report(study, _open_detector(config), embed)


def write_report(study: GapStudy, detector: Detector | None, embed: Embed | None) -> GapResult:
    out = Path(study.config.out)
    content, pictures = study.measure(detector, embed)
    report = stamped(content)
    write_result(out / JSON_NAME, report)
    write_gap_page(out / PAGE_NAME, report, pictures)
    return GapResult(out, cast(GapReport, report))


def _refuse_overlap(study: GapStudy) -> None:
    """Between the photos to score and those that the model still to be trained would learn."""
    settings = study.config.train
    if not study.real.is_labelled or study.config.model or not study.config.detector:
        return
    from simreal_gen.training.plan import inherited_photos
    from simreal_gen.training.real_examples import chosen_photos

    tuned_on = (*read_manifest(study.config.data).tuned_on, *inherited_photos(settings))
    known = [photo.fingerprint for photo in tuned_on]
    if settings.real_train:
        known += [fingerprint(item.load()) for item in chosen_photos(settings)]
    refuse_tuned_photos(known, study.real)


def _open_features(config: GapConfig) -> Embed | None:
    if config.features is None:
        return None
    from simreal_gen.training.devices import choose_device
    from simreal_gen.training.features import FeatureExtractor

    return FeatureExtractor(config.features, choose_device(config.device))


def _open_detector(config: GapConfig) -> Detector | None:
    if not config.model_folder:
        return None
    from simreal_gen.pipelines.train import train
    from simreal_gen.training.predictor import Predictor

    if config.model is None:
        shared = {"device": config.device, "boxes": config.boxes, "seed": config.seed}
        train(
            data=config.data,
            out=config.model_folder,
            **shared | config.train.model_dump(exclude_unset=True),
        )
    return Predictor(config.model_folder, config.device, max_detections=config.max_detections)
