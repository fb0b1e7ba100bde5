"""`export`: a set as COCO, YOLO or BOP, or a detector as ONNX."""

import hashlib
import shlex
import sys
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Literal, Self

from pydantic import Field, model_validator
from tqdm import tqdm

from simreal_gen.core.config.load import load_config
from simreal_gen.core.config.section import Count, Section
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.extras import import_with_extras
from simreal_gen.core.machine import usable_cores
from simreal_gen.core.phrases import counted
from simreal_gen.core.signals import stop_request
from simreal_gen.core.storage import Location, is_url, local_folder, locate, refuse_ray_working_dir
from simreal_gen.core.storage.outputs import require_replaceable, write_output
from simreal_gen.datasets.export import bop as key_to_shard
from simreal_gen.datasets.export.bop import BopShardWriter, BopWriter, unsupported_effect
from simreal_gen.datasets.export.coco import CocoWriter
from simreal_gen.datasets.export.destination import Destination, open_destination
from simreal_gen.datasets.export.stream import LayoutWriter, PartChoice, Tally, stream_set
from simreal_gen.datasets.export.yolo import YoloWriter
from simreal_gen.datasets.shards import card
from simreal_gen.datasets.shards.format import HOLDOUT_EVERY
from simreal_gen.datasets.shards.manifest import Manifest, read_manifest
from simreal_gen.datasets.shards.reader import read_samples
from simreal_gen.training.inference.onnx_export import onnx_bytes

# MERGED The keys and the result of `export`.
_LABEL_KEYS = ("data", "holdout_every", "boxes", "masks", "min_visible")
_KEYS = {
    "coco": _LABEL_KEYS,
    "yolo": _LABEL_KEYS,
    "bop": ("data", "holdout_every", "shards"),
    "onnx": ("model", "min_score", "max_detections"),
}


class ExportConfig(Section):
    format: Literal["coco", "yolo", "bop", "onnx"] = Field(
        description="What to write: coco, yolo or bop for a set; onnx for a detector."
    )
    data: str | None = Field(None, description="A folder or URL that `run` wrote.")
    model: str | None = Field(None, description="For onnx: a folder that `train` wrote.")
    out: str | None = Field(
        None,
        description="A new or empty folder or URL; for onnx also FILE.onnx. Default: out/<format>.",
    )
    holdout_every: Count = Field(
        HOLDOUT_EVERY, ge=0, description="One scene in this many is for validation; 0 for none."
    )
    boxes: Literal["amodal", "visible"] = Field(
        "amodal",
        description="For coco and yolo: `amodal` boxes around the whole part, or `visible` ones "
        "around its visible pixels.",
    )
    masks: Literal["rle", "polygons", "none"] | None = Field(
        None,
        description="For coco and yolo: the form of visible masks. Default: rle for coco if the "
        "set has masks, else none. For yolo, polygons take the place of boxes.",
    )
    min_visible: float = Field(
        0.1,
        ge=0,
        le=1,
        description="For coco and yolo: parts with a smaller visible fraction get no label.",
    )
    shards: bool = Field(
        False,
        description="For bop: write only key_to_shard.json, by default beside the shards, which "
        "are in BOP's WebDataset layout already. A set with lens distortion or a rolling shutter "
        "needs out=, and is copied there.",
    )
    min_score: float = Field(0.02, gt=0, le=1, description="For onnx: the lowest score to return.")
    max_detections: Count = Field(
        300, ge=1, le=10_000, description="For onnx: the most detections in an image."
    )

    @model_validator(mode="after")
    def _fit_the_format(self) -> Self:
        source, *others = _KEYS[self.format]
        if getattr(self, source) is None:
            raise ValueError(f"format={self.format} needs {source}=DIR")
        for key in sorted(self.changed_keys().keys() - {"format", "out", source, *others}):
            raise ValueError(f"{key}= does not go with format={self.format}. Leave it out")
        if self.holdout_every == 1:
            raise ValueError("holdout_every=1 leaves nothing to train on; use 2 or more, or 0")
        if self.format == "yolo" and self.masks == "rle":
            raise ValueError("YOLO has no run lengths: use masks=polygons")
        return self

    def changed_keys(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True)

    @property
    def place(self) -> Location:
        return locate(self.out or (self.shards and self.data) or f"out/{self.format}")


@dataclass(frozen=True)
class ExportResult:
    """`out` is the folder, or the file if there is only one. Counts are by split."""

    out: Location
    summary: str
    images: dict[str, int] = field(default_factory=dict)
    instances: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return "\n".join([f"{self.out} holds {self.summary}.", *(f"Note: {n}" for n in self.notes)])


# MERGED `export` of a trained detector.
def export_model(config: ExportConfig) -> ExportResult:
    assert config.model
    folder, out = local_folder("model", config.model), config.place
    file = out if out.suffix.lower() == ".onnx" else out / "model.onnx"
    require_replaceable(file)
    data = onnx_bytes(folder, config.min_score, config.max_detections)
    write_output(file, data)
    return ExportResult(file, f"the detector ({len(data) / 1e6:.0f} MB), checked with onnxruntime")


# MERGED `export` of a generated set.
# More threads only wait for the interpreter's lock, unless they are waiting for a store.
_MOST_THREADS, _STORE_THREADS = 4, 16
_SCENES_CHECKED = 100


def export_set(config: ExportConfig) -> ExportResult:
    assert config.data
    data, out = locate(config.data), config.place
    manifest = read_manifest(data)
    if not manifest.shards:
        raise SimrealError(f"{data} has no finished shard yet. Let `run` go on.")
    notes = []
    if not manifest.complete:
        notes.append(f"The set was unfinished, with {manifest.count:,} of {manifest.n:,} images.")
    if config.shards and not _needs_copy(data, out, notes):
        count = key_to_shard.write_key_to_shard(data, manifest, out)
        summary, notes = (
            f"the keys of {counted(count, 'image')}",
            notes + _left_out(manifest, count),
        )
        return ExportResult(out / key_to_shard.NAME, summary, {"all": count}, notes=notes)
    holdout_every = 0 if config.shards else config.holdout_every
    choice = _choice(config, manifest)
    threads = _STORE_THREADS if is_url(out) else min(usable_cores(), _MOST_THREADS)
    pace_s = 0.5 if sys.stderr.isatty() else 30
    with (
        open_destination(out, _recipe(config, manifest)) as destination,
        ExitStack() as files,
        tqdm(
            desc="Exporting", total=manifest.count, unit="image", delay=1, mininterval=pace_s
        ) as bar,
    ):
        writer = _writer(config, destination, manifest, data, choice, files)
        tally = stream_set(data, manifest, writer, holdout_every, threads, bar.update)
        notes += _left_out(manifest, tally.images.total())
        if tally.undistorted:
            notes.append(f"Undistorted {counted(tally.undistorted, 'image')}, keeping K and size.")
        if config.format == "yolo" and len(tally.images) == 1:
            notes.append("There is one split, so data.yaml names it as both train and val.")
        card.write_card(destination.root, _card(config, data, manifest, choice, tally, notes))
    images = {str(split): count for split, count in sorted(tally.images.items())}
    instances = {str(split): tally.instances[split].total() for split in sorted(tally.images)}
    return ExportResult(out, _summary(config, tally), images, instances, notes)


def _choice(config: ExportConfig, manifest: Manifest) -> PartChoice:
    has_masks = "masks" in manifest.outputs
    if config.masks not in (None, "none") and not has_masks:
        raise SimrealError(
            f"masks={config.masks}: {config.data} has no masks. Leave the key out, or generate "
            "the set with masks in outputs=."
        )
    masks = config.masks or ("rle" if config.format == "coco" and has_masks else "none")
    return PartChoice(config.boxes, masks, config.min_visible)


def _recipe(config: ExportConfig, manifest: Manifest) -> str:
    keys = config.model_dump_json(exclude={"data", "out"})
    return hashlib.sha256(
        " ".join([keys, *(s.sha256 for s in manifest.shards)]).encode()
    ).hexdigest()


def _writer(
    config: ExportConfig,
    destination: Destination,
    manifest: Manifest,
    data: Location,
    choice: PartChoice,
    files: ExitStack,
) -> LayoutWriter:
    if config.format == "coco":
        return CocoWriter(destination, manifest, choice, files)
    if config.format == "yolo":
        return YoloWriter(destination, manifest, choice)
    return (BopShardWriter if config.shards else BopWriter)(destination, manifest, data)


def _needs_copy(data: Location, out: Location, notes: list[str]) -> bool:
    """Whether BOP's loaders would misread the set's own shards, judged by its first scenes."""
    shown = (s for s in read_samples(data) if s.view == 0)
    if not (effect := unsupported_effect(islice(shown, _SCENES_CHECKED))):
        return False
    if out == data:
        raise SimrealError(
            f"{data} has {effect}, which BOP's loaders ignore, so its poses would miss their "
            "masks. Add out=DIR to get a copy of the shards that suits them."
        )
    notes.append(f"The shards are a copy that allows for {effect}, which BOP's loaders ignore.")
    return True


def _left_out(manifest: Manifest, exported: int) -> list[str]:
    count = manifest.count - exported
    note = f"Left out {counted(count, 'image')} without a part, on which bop_toolkit fails."
    return [note] if count else []


def _summary(config: ExportConfig, tally: Tally) -> str:
    if config.shards:
        return f"{counted(tally.images.total(), 'image')} in BOP's WebDataset layout"
    return (
        f"{counted(tally.images.total(), 'image')} in {config.format.upper()}'s layout: "
        f"{tally.images['train']:,} for training and {tally.images['val']:,} for validation"
    )


def _card(
    config: ExportConfig,
    data: Location,
    manifest: Manifest,
    choice: PartChoice,
    tally: Tally,
    notes: list[str],
) -> str:
    made = card.run_command_in(card.read_card(data))
    made = made or "simreal-gen run config=SET/config.yaml"
    keys = (f"{k}={v}" for k, v in (config.changed_keys() | {"data": "SET", "out": "DIR"}).items())
    paragraphs = [f"{_summary(config, tally)}. All views of a scene are in one split."]
    if config.format != "bop":
        has_boxes = config.format == "coco" or choice.masks == "none"
        labels = [f"Boxes are {choice.boxes}, within the image."] if has_boxes else []
        labels += [] if choice.masks == "none" else ["Masks are of visible pixels."]
        labels.append(f"Parts under {100 * choice.min_visible:g} % visible have no label.")
        paragraphs.append(" ".join(labels))
    counts = {f"Instances in {split}": tally.instances[split] for split in sorted(tally.images)}
    commands = [made, shlex.join(["simreal-gen", "export", *keys])]
    return card.card_text(manifest, paragraphs + notes, commands, counts, config.format == "yolo")


def export(**keys: Any) -> ExportResult:
    """Write a set or a detector for other tools. No file of the user's is replaced."""
    config = load_config(ExportConfig, keys)
    refuse_ray_working_dir(config.place)
    with stop_request() as stop, stop.at_once():
        if config.format == "onnx":
            return import_with_extras("simreal_gen.pipelines.export").export_model(config)
        # MERGED

        return export_set(config)
