"""`gap`: measures how far generated images are from real photos, and says what to change."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
from pydantic import Field, model_validator

from simreal_gen.calibration.depth_gap import DepthGap, compare_depth, depth_frames
from simreal_gen.calibration.suggestions import MEASURED_KEYS, Suggester
from simreal_gen.core.arrays import Array
from simreal_gen.core.config.load import load_config
from simreal_gen.core.config.section import Count
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.phrases import listing
from simreal_gen.core.storage import local_folder, locate
from simreal_gen.core.storage.outputs import PAGE_MARK, require_replaceable
from simreal_gen.datasets.real.fingerprints import fingerprint
from simreal_gen.datasets.real.formats.shards import read_shards
from simreal_gen.datasets.real.image_set import open_image_set
from simreal_gen.datasets.shards.format import HOLDOUT_EVERY, MODELS_NAME, is_validation
from simreal_gen.datasets.shards.manifest import read_manifest
from simreal_gen.datasets.shards.reader import read_listed
from simreal_gen.evaluation.classes import ClassMatch, match_classes, name_number
from simreal_gen.evaluation.detections import (
    Detections,
    ImageDetector,
    detect_all,
    has_learnt,
    refuse_tuned_photos,
    tuned_fingerprints,
)
from simreal_gen.evaluation.gap.advice import gather_advice
from simreal_gen.evaluation.gap.checks.suite import TITLES, Interface, check_interface
from simreal_gen.evaluation.gap.distribution import (
    DistributionGap,
    Embed,
    compare_distributions,
    measure_images,
)
from simreal_gen.evaluation.gap.failures import Case, Failures
from simreal_gen.evaluation.gap.performance import (
    SMALL_GAP,
    VERDICTS,
    compare_performance,
    compare_poses,
)
from simreal_gen.evaluation.gap.statistics import SampleSizes
from simreal_gen.evaluation.poses.estimates import PoseEstimates
from simreal_gen.evaluation.poses.recall import PoseScores, can_fit_poses, score_poses, why_no_poses
from simreal_gen.evaluation.protocol import (
    Evaluation,
    ProtocolConfig,
    evaluate,
    labelled_classes,
    shares_classes,
)
from simreal_gen.pipelines.results import GapReport, require_writable_result, stamped, write_result
from simreal_gen.reports.gap import GapPictures, advised_keys, write_gap_page
from simreal_gen.training.settings import Device, Training

_MAX_GENERATED = 2000  # generated images that the checks and the distribution gap draw from
_WORST_CASES = 8
_FEW_SCENES = 4
_MORE = 3  # times the images or steps, where advice asks for more

PAGE_NAME, JSON_NAME = "report.html", "report.json"


class GapConfig(ProtocolConfig):
    data: str = Field(description="A folder or URL that `run` wrote.")
    real: str = Field(description="The real photos: any set that `eval` reads, or a plain folder.")
    out: str = Field("out/gap", description="The folder for report.html and report.json.")
    model: str | None = Field(
        None, description="A folder that `train` wrote. By default one is trained in <out>/model."
    )
    detector: bool = Field(True, description="If false, no model is trained or scored.")
    features: str | None = Field(
        "facebook/dinov2-small",
        description="The feature model: DINOv2 on the Hugging Face hub, or its .safetensors file. "
        "null leaves out the feature distances.",
    )
    real_images: Count = Field(
        500, ge=1, description="Maximum number of photos to score, evenly spaced."
    )
    synthetic_images: Count = Field(
        200, ge=1, description="Maximum number of held-out generated images to score."
    )
    feature_images: Count = Field(
        60,
        ge=4,
        le=500,
        description="How many real and how many synthetic images to compare, with 3 real and 6 "
        "synthetic crops for each.",
    )
    seed: Count = Field(0, ge=0, lt=2**32, description="The seed of the crops and the bootstrap.")
    device: Device = "auto"
    train: Training = Training.model_validate({})

    @model_validator(mode="after")
    def _no_unused_keys(self) -> Self:
        if self.model and not self.detector:
            raise ValueError("model= and detector=false contradict each other; drop one")
        if self.train.model_fields_set and (self.model or not self.detector):
            raise ValueError("train. keys have no effect with model= or detector=false; drop them")
        return self

    @property
    def model_folder(self) -> str | None:
        return (self.model or os.path.join(self.out, "model")) if self.detector else None


@dataclass(frozen=True)
class _InSetIds:
    """A detector whose class ids are converted to those of the generated set."""

    detector: ImageDetector
    ids: dict[int, int]
    classes: dict[int, str]
    info: dict[str, Any]

    def __call__(self, rgb: Array, *depth_mm_and_camera: Any) -> Detections:
        return self.detector(rgb, *depth_mm_and_camera).renumber(self.ids)


class GapStudy:
    """The measurements of `gap`. The constructor checks the inputs; `measure` does the work."""

    def __init__(self, config: GapConfig) -> None:
        self.config = config
        self._manifest = manifest = read_manifest(config.data)
        self.unit, self._views = manifest.config.get("unit"), manifest.views
        self.synthetic = read_shards(locate(config.data), limit=_MAX_GENERATED)
        everything = open_image_set(config.real, labels=None)
        self.real = everything.spread(config.real_images)
        self.notes = [*everything.notes, *self.synthetic.notes]
        if len(self.real) < len(everything):
            self.notes.append(
                f"Used {len(self.real)} of {len(everything)} photos, evenly spaced. "
                "Raise real_images, or run simreal-gen eval, for the score on all."
            )
        if self.real.is_labelled and not labelled_classes(self.real.labels):
            self.notes.append("The real set labels no visible part, so it counts as unlabelled.")
            self.real = replace(self.real, items=[replace(i, labels=None) for i in self.real])
        self._match(
            self.synthetic.classes
        )  # so that an error in class_map shows before any training

    @property
    def sizes(self) -> SampleSizes:
        return SampleSizes.of(self.real, self.synthetic, self._views)

    def _match(self, own: dict[int, str]) -> ClassMatch:
        if not self.real.is_labelled:
            return ClassMatch(own, own, {obj_id: obj_id for obj_id in own})
        from_zero = self.real.ids_are_indices
        return match_classes(own, self.real.classes, from_zero, self.config.class_map)

    def measure(
        self, detector: ImageDetector | None, embed: Embed | None
    ) -> tuple[dict[str, Any], GapPictures]:
        """Return the content of `report.json`, and the data for the page's pictures."""
        config, rng = self.config, np.random.default_rng(self.config.seed)
        if detector and self.real.is_labelled:
            refuse_tuned_photos(tuned_fingerprints(detector.info), self.real)
        renumbered = self._in_set_ids(detector) if detector else None
        with_depth = config.depth and can_fit_poses(self.real)
        found = detect_all(renumbered, self.real, "Real photos", with_depth) if renumbered else None
        stated = self._match(renumbered.classes if renumbered else self.synthetic.classes)
        interface = check_interface(
            self.real,
            self.synthetic,
            stated,
            renumbered,
            found,
            config.boxes,
            self.unit,
            self.sizes,
        )

        performance = failures = poses = depth = None
        cases: dict[str, list[Case]] = {}
        if renumbered and found is not None:
            real = None
            if shares_classes(interface.classes, interface.real.labels):
                real = evaluate(interface.real, found, interface.classes, config)
                self.notes += [
                    w for w in real.warnings if w not in interface.checks["classes"].finding
                ]
                analysis = Failures(real.matches, real.labels)
                failures, cases = analysis.summary(), analysis.worst(_WORST_CASES)
                failures["worst"] = {
                    kind: [self._describe(c) for c in some] for kind, some in cases.items()
                }
            held_out = self._held_out(renumbered, interface, real, with_depth)
            performance = compare_performance(real, held_out, self.sizes, rng)
            performance["protocol"] = config.describe(self.real)
            if real:
                labelled = labelled_classes(interface.real.labels)
                total = sum(one.ap for one in real.boxes.per_class.values())
                performance["real"]["ap_all_classes"] = total / len(labelled)
                performance["real"]["classes_lacked"] = len(labelled) - len(real.boxes.per_class)
                with self._noting("There is no pose gap."):
                    poses = self._pose_gap(real, held_out, interface.classes)

        with self._noting("Depth is not compared."):
            depth = self._depth_gap()
        distribution = self._distribution(interface, embed, rng)
        if self.sizes.real_scenes < _FEW_SCENES:
            self.notes.append(
                "So few photos show only large differences, and get advice only on those."
            )
        values_for = self._advised_values(interface, detector)
        advice = gather_advice(
            interface.checks, performance, failures, distribution.summary, values_for
        )
        if depth and all(check.status != "fault" for check in interface.checks.values()):
            advice += depth.advice
        report = {
            **_headline(interface, performance, poses),
            "inputs": self._inputs(),
            "notes": self.notes,
            "classes": interface.classes.real,
            "class_map": interface.classes.ids,
            "interface": {
                name: {
                    "title": TITLES[name],
                    "status": check.status,
                    "finding": check.finding,
                    "values": check.values,
                }
                for name, check in interface.checks.items()
            },
            "performance": performance,
            "poses": poses,
            "depth": depth and depth.summary,
            "failures": failures,
            "distribution": distribution.summary,
            "advice": advice,
        }
        depths = depth.examples if depth else {}
        pictures = GapPictures(interface, self.synthetic, cases, distribution.neighbours, depths)
        return report, pictures

    def _advised_values(
        self, interface: Interface, detector: ImageDetector | None
    ) -> Callable[[str], dict[str, str]]:
        """Return the function that gives an advised key's value. It measures when first needed."""
        manifest, folder = self._manifest, locate(self.config.data)
        steps = detector.info.get("training", {}).get("steps") if detector else None
        rules = {"n": _MORE * manifest.n, "steps": steps and _MORE * steps, "layout.mix": "mixed"}

        @cache
        def suggester() -> Suggester:
            shards = (read_listed(folder, entry) for entry in manifest.shards)
            samples = list(islice(chain.from_iterable(shards), _MAX_GENERATED))
            keys = manifest.assets | manifest.config
            return Suggester(interface.real, samples, keys, interface.classes.ids)

        def values_for(key: str) -> dict[str, str]:
            if key in MEASURED_KEYS:
                return suggester().widened(key)
            return {key: str(rules[key])} if rules.get(key) else {}

        return values_for

    @contextmanager
    def _noting(self, loss: str) -> Iterator[None]:
        """Turn an error into a note, so that a bad model or depth file costs only its section."""
        try:
            yield
        except SimrealError as error:
            self.notes.append(f"{loss} {error}")

    def _pose_gap(
        self, real: Evaluation, held_out: Evaluation | None, classes: ClassMatch
    ) -> dict[str, Any] | None:
        """Score the poses that the model fitted, on the classes of the box scores."""

        def score(side: Evaluation | None) -> PoseScores | None:
            if side is None or all(one.poses is None for one in side.detections):
                return None
            estimates = [PoseEstimates.of(one) for one in side.detections]
            cad = (locate(self.config.data) / MODELS_NAME, classes.ids) if side is real else None
            only = list(side.boxes.per_class)
            return score_poses(side.images, estimates, self.config.vsd_delta_mm, cad, only)

        if (on_photos := score(real)) is None:
            if not self.real.has_depth and not why_no_poses(self.real):
                self.notes.append("Poses are fitted to depth, which the photos lack: no pose gap.")
            return None
        on_generated = score(held_out)
        self.notes += dict.fromkeys(on_photos.notes + (on_generated.notes if on_generated else []))
        return compare_poses(on_photos, on_generated, np.random.default_rng(self.config.seed))

    def _depth_gap(self) -> DepthGap | None:
        real, synthetic = depth_frames(self.real), depth_frames(self.synthetic)
        if real and not synthetic:
            self.notes.append(
                "The photos have depth, but the generated set has none to compare it or poses "
                "with. Add depth to the `outputs` of `run`."
            )
        if not (real and synthetic):
            return None
        return compare_depth(real, synthetic, self.config.feature_images, self.sizes)

    def _in_set_ids(self, detector: ImageDetector) -> _InSetIds:
        classes = match_classes(detector.classes, self.synthetic.classes)
        if not classes.ids or any(
            name_number(classes.own[i]) != classes.ids[i] for i in classes.guessed
        ):
            raise SimrealError(
                f"The model's classes ({listing(detector.classes.values())}) are not those of "
                f"{self.config.data} ({listing(self.synthetic.classes.values())}). "
                "Give the set that it was trained on, or leave model= out."
            )
        self.notes += classes.guess_notes()
        left = [classes.own[i] for i in classes.only_own]
        left += [classes.real[i] for i in classes.only_real]
        if left:
            self.notes.append(
                f"Left out, as only the model or the generated set has them: {listing(left)}."
            )
        names = {obj_id: classes.real[obj_id] for obj_id in sorted(classes.ids.values())}
        return _InSetIds(detector, classes.ids, names, dict(detector.info))

    def _held_out(
        self, detector: _InSetIds, interface: Interface, real: Evaluation | None, with_depth: bool
    ) -> Evaluation | None:
        """Score the scenes that training left out, on the classes that the real score covers."""
        every, data = detector.info["data"]["holdout_every"], locate(self.config.data)
        if not every and has_learnt(detector, data):
            self.notes.append("The model was trained on every scene (holdout_every=0).")
            return None
        images = read_shards(
            data,
            keep_scene=lambda scene_id: is_validation(scene_id, every or HOLDOUT_EVERY),
            limit=self.config.synthetic_images,
        )
        scored = [
            own
            for own in detector.classes
            if not real or interface.classes.ids.get(own) in real.boxes.per_class
        ]
        classes = ClassMatch(detector.classes, images.classes, {own: own for own in scored})
        if not shares_classes(classes, images.labels):
            return None
        if absent := [classes.own[i] for i in scored if i not in labelled_classes(images.labels)]:
            self.notes.append(
                f"The synthetic score lacks {listing(absent)}: no held-out image shows them."
            )
        found = detect_all(detector, images, "Synthetic", with_depth and images.has_depth)
        return evaluate(images, found, classes, self.config)

    def _distribution(
        self, interface: Interface, embed: Embed | None, rng: np.random.Generator
    ) -> DistributionGap:
        count = self.config.feature_images
        real = measure_images(interface.real, interface.real_parts, count, 3 * count, rng)
        synthetic = measure_images(self.synthetic, interface.synthetic_parts, count, 6 * count, rng)
        result = compare_distributions(
            real, synthetic, embed, self.sizes.at_most(count, count), rng
        )
        source = "labels" if self.real.is_labelled else "detections"
        result.summary["crops_from"] = source if interface.real_parts else None
        result.summary["features"] = self.config.features if embed else None
        if not interface.classes.ids:
            result.summary["same_class"] = None
        return result

    def _describe(self, case: Case) -> dict[str, Any]:
        plain = {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in vars(case).items()}
        return plain | {"image": self.real[case.image].name}

    def _inputs(self) -> dict[str, Any]:
        return {
            "data": self.config.data,
            "real": self.config.real,
            "model": self.config.model_folder,
            "layout": self.real.layout,
            "real_images": len(self.real),
            "labelled": self.real.is_labelled,
        }


def _headline(
    interface: Interface, performance: dict[str, Any] | None, poses: dict[str, Any] | None
) -> dict[str, str]:
    """Return the report's headline (the real AP) and summary (the verdict, or faults to fix)."""
    real = performance and performance["real"]
    headline = "No real score."
    if real:
        interval = real["ap_interval"]
        span = f" ({100 * interval[0]:.1f} to {100 * interval[1]:.1f})" if interval else ""
        headline = f"Real AP {100 * real['ap']:.1f}{span} on {real['images']} photos."
        if real["classes_lacked"]:
            headline = (
                f"Real AP {100 * real['ap_all_classes']:.1f} on {real['images']} photos. On only "
                f"the classes that the detector has: AP {100 * real['ap']:.1f}{span}."
            )
    if poses and poses["real"]["ar"] is not None:
        headline += f" Pose AR {100 * poses['real']['ar']:.1f}"
        held_out = poses["synthetic"]
        headline += f", and {100 * held_out['ar']:.1f} on synthetic images." if held_out else "."
    summary = "No detector was used, so this report has only the checks and the distribution gap."
    if performance:
        summary = VERDICTS[performance["verdict"]]
    spread = poses and poses["gap"] and poses["gap"]["ar_interval"]
    if spread and spread[0] > SMALL_GAP:
        summary += " Its poses are clearly worse on the photos: compare the depth."
    faults = [TITLES[name].lower() for name, c in interface.checks.items() if c.status == "fault"]
    if faults:
        summary = (
            f"Fix the interface first ({', '.join(faults)}): no randomization repairs that, and "
            "until then the scores say little about the images."
        )
    return {"headline": headline, "summary": summary}


@dataclass(frozen=True)
class GapResult:
    """The result of `gap`. `report` is the content of `report.json`."""

    out: Path
    report: GapReport

    def __str__(self) -> str:
        lines = [self.report["headline"], self.report["summary"]]
        lines += [f"Note: {note}" for note in self.report["notes"]]
        for check in self.report["interface"].values():
            if check["status"] in ("fault", "warning"):
                lines.append(f"{check['status'].title()}: {check['finding']}")
        for advice in self.report["advice"]:
            keys = (" " if len(advice["values"]) == len(advice["keys"]) else ", ").join(
                advised_keys(advice)
            )
            lines.append(f"- {advice['change']} ({advice['command']}: {keys})")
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


def write_report(study: GapStudy, detector: ImageDetector | None, embed: Embed | None) -> GapResult:
    out = Path(study.config.out)
    content, pictures = study.measure(detector, embed)
    report = stamped(content)
    write_result(out / JSON_NAME, report)
    write_gap_page(out / PAGE_NAME, report, pictures)
    return GapResult(out, cast(GapReport, report))


def _refuse_overlap(study: GapStudy) -> None:
    """Raise an error, before training, if the model would learn from photos to be scored."""
    settings = study.config.train
    if not study.real.is_labelled or study.config.model or not study.config.detector:
        return
    from simreal_gen.training.data.real_examples import chosen_photos
    from simreal_gen.training.plan import inherited_photos

    tuned_on = (*read_manifest(study.config.data).tuned_on, *inherited_photos(settings))
    known = [photo.fingerprint for photo in tuned_on]
    if settings.real_train:
        known += [fingerprint(item.load()) for item in chosen_photos(settings)]
    refuse_tuned_photos(known, study.real)


def _open_features(config: GapConfig) -> Embed | None:
    if config.features is None:
        return None
    from simreal_gen.training.devices import choose_device
    from simreal_gen.training.inference.features import FeatureExtractor

    return FeatureExtractor(config.features, choose_device(config.device))


def _open_detector(config: GapConfig) -> ImageDetector | None:
    if not config.model_folder:
        return None
    from simreal_gen.pipelines.train import train
    from simreal_gen.training.inference.model import Predictor

    if config.model is None:
        shared = {"device": config.device, "boxes": config.boxes, "seed": config.seed}
        train(
            data=config.data,
            out=config.model_folder,
            **shared | config.train.model_dump(exclude_unset=True),
        )
    return Predictor(config.model_folder, config.device, max_detections=config.max_detections)
